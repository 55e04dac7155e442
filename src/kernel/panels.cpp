#include "kernel/panels.h"

#include "ir/bounds.h"
#include "kernel/weight_formula.h"
#include "kernel/words.h"

namespace strop {
namespace {

/// Packs each part of a weight that has a formula into panels of its own.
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
    packed.b = from_panels(sum_.b, 0);
    if (!has_nibbles_) return packed;
    for (Scalar* factor : {&packed.a, &packed.b})
      *factor = substitute(*factor, {{axis_, Sym(word_) * nibbles_of_a_word + nibble_}});
    packed.depth.back() = word_;
    packed.depth.push_back(nibble_);
    return packed;
  }

 private:
  Scalar from_panels(const Scalar& x, int depth) {
    if (x->op == Op::literal) return x;
    if (!formula_.is_computed(x, depth))
      return formula_.takes_nibbles(x) ? cast(from_nibbles(unwidened(x)), x->dtype)
                                       : pack_by_blocks(builder_, sum_, x);
    ScalarNode node = *x;
    for (Scalar& operand : node.operands) operand = from_panels(operand, depth + 1);
    return rebuild(std::move(node));
  }

  Scalar from_nibbles(const Scalar& code) {
    has_nibbles_ = true;
    std::vector<Scalar> codes;
    for (int64_t i = 0; i < nibbles_of_a_word; ++i)
      codes.push_back(widen(substitute(code, {{axis_, Sym(word_) * nibbles_of_a_word + i}})));
    const Scalar packed = pack_nibbles(builder_, sum_, word_, codes);
    const auto shifted = [](Op op, const Scalar& x, const Sym& count) {
      return apply(op, {x, cast(index_value(count), DType::int32)});
    };
    if (bounds_of(code).min < 0)
      return shifted(Op::shift_right, shifted(Op::shift_left, packed, 28 - 4 * Sym(nibble_)), 28);
    return apply(Op::bit_and, {shifted(Op::shift_right, packed, 4 * Sym(nibble_)), whole_number(0xF)});
  }

  KernelBuilder& builder_;
  const Contraction& sum_;
  Var axis_;
  WeightFormula formula_;
  Var word_;
  Var nibble_;
  bool has_nibbles_ = false;
};

/// Adds a flag for each step of each panel of bytes: whether some pair of its weights can saturate
/// vpmaddubsw.
Scalar add_saturation_flags(KernelBuilder& builder, const Contraction& sum) {
  const int width = builder.panel_width();
  const Var step = builder.local(builder.result.buffers[sum.b->tensor].elements / width);
  const Var column = builder.local(width);
  const Scalar word = load(sum.b->tensor, DType::int32, {Sym(step) * width + column});
  const auto byte = [&](int64_t n) {
    return low_bits(apply(Op::shift_right, {word, whole_number(8 * n)}), 8, DType::int8);
  };
  const auto pair = [&](int64_t n) { return apply(Op::abs, {widen(byte(n)) + widen(byte(n + 1))}); };
  const Scalar is_large = apply(Op::less, {whole_number(2 * largest_int7), accumulator(DType::int32)});
  const int flags = builder.add_buffer(Storage::packed, step.extent, DType::boolean);
  builder.add_loops({.axes = {step},
                     .reduced = {column},
                     .combine = Op::max,
                     .term = apply(Op::max, {pair(0), pair(2)}),
                     .stores = {{flags, {step}, is_large}}},
                    default_grain, true, 1);
  return load(flags, DType::boolean, {sum.b->indices[0] / width});
}

}  // namespace

Scalar pack_by_blocks(KernelBuilder& builder, Contraction sum, const Scalar& part) {
  if (part->op == Op::literal) return part;
  const Var axis = sum.depth.back();
  const int64_t size = WeightFormula(axis).block_of(part);
  const Var block = sum.depth.back() = builder.local(ceil_div(axis.extent, size));
  sum.b = substitute(narrowest(part), {{axis, Sym(block) * size}});
  return cast(substitute(builder.add_panels(sum), {{block, Sym(axis) / size}}), part->dtype);
}

Scalar pack_nibbles(KernelBuilder& builder, Contraction sum, const Var& word,
                    const std::vector<Scalar>& codes) {
  sum.depth.back() = word;
  sum.b = whole_number(0);
  for (int64_t i = 0; i < length(codes); ++i) {
    const Scalar field = apply(Op::bit_and, {codes[i], whole_number(0xF)});
    sum.b = apply(Op::bit_or, {apply(Op::shift_left, {field, whole_number(4 * i)}), sum.b});
  }
  return builder.add_panels(sum);
}

Contraction with_panels(KernelBuilder& builder, Contraction sum) {
  if (has_formula(sum)) return Packer(builder, sum).run();
  if (sum.multiplier.steps > 1) sum = in_words(builder, std::move(sum));
  sum.b = cast(builder.add_panels(sum), sum.a->dtype);
  const Rates& rates = builder.target.rates;
  if (sum.multiplier.kind == Multiplier::Kind::vpdpbusd && sum.b_is_constant && rates.int7 > rates.int8)
    sum.saturates = add_saturation_flags(builder, sum);
  return sum;
}

}  // namespace strop
