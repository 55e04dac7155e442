#include "kernel/panels.h"

#include <cmath>

#include "ir/bounds.h"
#include "kernel/words.h"

namespace strop {
namespace {

constexpr int nibbles_of_a_word = 8;
constexpr Interval signed_nibble{-8, 7};
constexpr Interval unsigned_nibble{0, 15};
/// Of steps that share a scale.
constexpr int64_t smallest_block = 16;
constexpr int64_t largest_block = 1024;
/// Beyond this, computing a weight costs more than reading it would.
constexpr int deepest_formula = 5;

/// In the narrowest type that holds it.
Scalar narrowest(const Scalar& x) {
  Scalar inner = unwidened(x);
  for (const DType dtype : {DType::int8, DType::uint8, DType::int16}) {
    if (fits(inner, dtype)) return cast(inner, dtype);
  }
  return inner;
}

/// How a weight is made from parts that are packed: the last `axis` of the depth decides what is worth it.
class Formula {
 public:
  explicit Formula(Var axis) : axis_(std::move(axis)) {}

  /// For how many steps in a row `x` stays the same.
  Sym block_of(const Scalar& x) const {
    if (!uses(x, axis_)) return axis_.extent;
    for (int64_t size = largest_block; size >= smallest_block; size /= 2) {
      const Var block{VarKind::counter, 0, ceil_div(axis_.extent, size)};
      const Var within{VarKind::counter, 1, size};
      if (!uses(substitute(x, {{axis_, Sym(block) * size + within}}), within)) return size;
    }
    return 1;
  }

  bool takes_nibbles(const Scalar& x) const {
    const Interval bounds = bounds_of(unwidened(x));
    return axis_.extent % nibbles_of_a_word == 0 && block_of(x) == 1 &&
           (lies_within(bounds, signed_nibble) || lies_within(bounds, unsigned_nibble));
  }

  /// Whether the operands of `x` take fewer bytes than it does.
  bool is_computed(const Scalar& x, int depth) const {
    return cost_of_operands(x, depth).bytes < cost_as_part(x).bytes;
  }

  PanelCost cost(const Scalar& x, int depth) const {
    return std::min(cost_as_part(x), cost_of_operands(x, depth),
                    [](const PanelCost& a, const PanelCost& b) { return a.bytes < b.bytes; });
  }

 private:
  PanelCost cost_as_part(const Scalar& x) const {
    if (x->op == Op::literal) return {0, 0, 0};
    const int converts = is_float(x->dtype) ? 1 : 0;
    if (takes_nibbles(x)) return {0.5, 2 + converts};
    const DType dtype = narrowest(x)->dtype;
    const auto block = static_cast<double>(hint_of(block_of(x)));
    const int operations =
        block > 1 || size_of(dtype) == 4 ? 0 : (dtype == DType::float16 ? 1 : 1 + converts);
    return {size_of(dtype) / block, operations};
  }

  PanelCost cost_of_operands(const Scalar& x, int depth) const {
    const bool is_arithmetic = contains(std::array{Op::cast, Op::add, Op::sub, Op::mul, Op::fma}, x->op);
    if (!is_arithmetic || depth == deepest_formula || is_half(x->dtype) || block_of(x) != 1)
      return {HUGE_VAL};
    PanelCost total{0, 1, 0};
    for (const Scalar& operand : x->operands) {
      const PanelCost own = cost(operand, depth + 1);
      total = {total.bytes + own.bytes, total.operations + own.operations, total.parts + own.parts};
    }
    return total;
  }

  Var axis_;
};

class Packer {
 public:
  Packer(KernelBuilder& builder, const Contraction& sum)
      : builder_(builder),
        sum_(sum),
        axis_(sum.depth.back()),
        formula_(axis_),
        word_(builder.local(axis_.extent / nibbles_of_a_word)),
        nibble_(builder.local(nibbles_of_a_word)) {}

  Contraction run() {
    Contraction packed = sum_;
    packed.right = from_panels(sum_.right, 0);
    if (!has_nibbles_) return packed;
    for (Scalar* factor : {&packed.left, &packed.right})
      *factor = substitute(*factor, {{axis_, Sym(word_) * nibbles_of_a_word + nibble_}});
    packed.depth.back() = word_;
    packed.depth.push_back(nibble_);
    return packed;
  }

 private:
  Scalar from_panels(const Scalar& x, int depth) {
    if (x->op == Op::literal) return x;
    if (!formula_.is_computed(x, depth))
      return cast(formula_.takes_nibbles(x) ? from_nibbles(unwidened(x)) : from_blocks(x), x->dtype);
    ScalarNode node = *x;
    for (Scalar& operand : node.operands) operand = from_panels(operand, depth + 1);
    return rebuild(std::move(node));
  }

  Scalar from_blocks(const Scalar& x) {
    const Sym size = formula_.block_of(x);
    const Var block = builder_.local(ceil_div(axis_.extent, size));
    const Scalar element = pack(substitute(narrowest(x), {{axis_, block * size}}), block);
    return substitute(element, {{block, Sym(axis_) / size}});
  }

  Scalar from_nibbles(const Scalar& codes) {
    has_nibbles_ = true;
    Scalar word = whole_number(0);
    for (int64_t i = 0; i < nibbles_of_a_word; ++i) {
      const Scalar code = widen(substitute(codes, {{axis_, Sym(word_) * nibbles_of_a_word + i}}));
      const Scalar field = apply(Op::bit_and, {code, whole_number(unsigned_nibble.max)});
      word = apply(Op::bit_or, {apply(Op::shift_left, {field, whole_number(4 * i)}), word});
    }
    const Scalar packed = pack(word, word_);
    const auto shifted = [](Op op, const Scalar& x, const Sym& count) {
      return apply(op, {x, cast(index_value(count), DType::int32)});
    };
    if (bounds_of(codes).min < 0)
      return shifted(Op::shift_right, shifted(Op::shift_left, packed, 28 - 4 * Sym(nibble_)), 28);
    return apply(Op::bit_and,
                 {shifted(Op::shift_right, packed, 4 * Sym(nibble_)), whole_number(unsigned_nibble.max)});
  }

  /// `last` takes the place of the depth's last axis.
  Scalar pack(const Scalar& part, const Var& last) {
    Contraction own = sum_;
    own.right = part;
    own.depth.back() = last;
    return builder_.add_panels(own);
  }

  KernelBuilder& builder_;
  const Contraction& sum_;
  Var axis_;
  Formula formula_;
  Var word_;
  Var nibble_;
  bool has_nibbles_ = false;
};

bool has_formula(const Contraction& sum) {
  return sum.multiplier.steps == 1 && sum.right_is_known && !sum.depth.empty() &&
         Formula(sum.depth.back()).block_of(sum.right) == 1;
}

}  // namespace

PanelCost panel_cost(const Contraction& sum) {
  if (has_formula(sum)) return Formula(sum.depth.back()).cost(sum.right, 0);
  const int bytes = sum.multiplier.steps * size_of(sum.multiplier.right);
  return {static_cast<double>(bytes), bytes < 4 ? 1 : 0};
}

Contraction with_panels(KernelBuilder& builder, Contraction sum) {
  if (has_formula(sum)) return Packer(builder, sum).run();
  if (sum.multiplier.steps > 1) sum = in_words(builder, std::move(sum));
  sum.right = cast(builder.add_panels(sum), sum.left->dtype);
  return sum;
}

}  // namespace strop
