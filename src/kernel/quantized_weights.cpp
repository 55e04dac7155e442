#include "kernel/quantized_weights.h"

#include <numeric>

#include "base/error.h"
#include "ir/bounds.h"
#include "kernel/panels.h"
#include "kernel/words.h"

namespace strop {
namespace {

/// A longer block saves little, and lets one large value coarsen more of its neighbours.
constexpr int64_t longest_block = 64;
constexpr int64_t shortest_block = 16;

/// code × scale + offset, of which the last two are float32 and stay the same for `block` steps.
struct Affine {
  Scalar code;
  Scalar weight;  // as the model computes it, with an accumulator for the code
  Scalar scale = real_number(1);
  Scalar offset = real_number(0);
  int64_t block = longest_block;

  void add(const Scalar& term) { offset = is_zero(offset) ? term : offset + term; }
  void multiply(const Scalar& factor) {
    scale = scale * factor;
    if (!is_zero(offset)) offset = offset * factor;
  }
};

/// Follows the parts that the weight would be packed as anyway. `packed` replaces each but the codes.
std::optional<Affine> affine_in(const Scalar& x, int depth, const WeightFormula& formula,
                                const std::function<Scalar(const Scalar&)>& packed) {
  if (!formula.is_computed(x, depth)) {
    const Scalar code = widen(unwidened(x));
    if (!fits(code, DType::int8) && !fits(code, DType::uint8)) return std::nullopt;
    return Affine{code, cast(accumulator(DType::int32), x->dtype)};
  }
  std::optional<Affine> form = affine_in(x->operands[0], depth + 1, formula, packed);
  if (!form) return form;
  if (x->op == Op::cast) {
    form->weight = cast(form->weight, x->dtype);
    return x->dtype == DType::float32 || fits(x->operands[0], x->dtype) ? form : std::nullopt;
  }
  if (x->dtype != DType::float32 && (x->op == Op::mul || !fits(x, DType::int16))) return std::nullopt;
  std::vector<Scalar> operands{form->weight};
  for (size_t n = 1; n < x->operands.size(); ++n) {
    form->block = std::gcd(form->block, formula.block_of(x->operands[n]));
    const Scalar other = cast(operands.emplace_back(packed(x->operands[n])), DType::float32);
    if (x->op == Op::mul || (x->op == Op::fma && n == 1)) {
      form->multiply(other);
    } else {
      form->add(x->op == Op::sub ? apply(Op::neg, {other}) : other);
    }
  }
  form->weight = apply(x->op, operands);
  return form;
}

/// With codes that are unsigned nibbles or signed bytes, since those are the cheapest to widen.
std::optional<Affine> affine_of(const Contraction& sum, const std::function<Scalar(const Scalar&)>& packed) {
  if (!has_formula(sum) || sum.depth.size() != 1 || !sum.batch.empty()) return std::nullopt;
  const WeightFormula formula(sum.depth[0]);
  std::optional<Affine> form = affine_in(sum.b, 0, formula, packed);
  // Data that meets plain integers, such as a selection, is not rounded.
  if (!form || form->scale == real_number(1)) return std::nullopt;
  form->block = std::gcd(form->block, sum.depth[0].extent.constant());
  if (form->block < shortest_block) return std::nullopt;
  int64_t shift = fits(form->code, DType::int8) ? 0 : INT8_MIN;
  if (formula.takes_nibbles(form->code)) shift = std::max<int64_t>(-bounds_of(form->code).min, 0);
  form->code = form->code + whole_number(shift);
  form->weight = with_code(form->weight, accumulator(DType::int32) - whole_number(shift));
  if (shift != 0) form->add(form->scale * real_number(static_cast<double>(-shift)));
  return form;
}

Multiplier multiplier_of(const Affine& form, const Var& axis) {
  const DType right = WeightFormula(axis).takes_nibbles(form.code) ? DType::int16 : DType::int8;
  return {Multiplier::Kind::vpmaddwd, DType::int16, right, DType::int32, 2};
}

/// A word of eight nibbles holds four pairs, each in the same bits of its two halves.
Scalar pairs_of_nibbles(KernelBuilder& builder, const Contraction& sum, const Scalar& code, const Sym& pair) {
  constexpr int64_t pairs = nibbles_of_a_word / 2;
  const Var word = builder.local(sum.depth[0].extent / nibbles_of_a_word);
  std::vector<Scalar> codes;
  for (int64_t i = 0; i < nibbles_of_a_word; ++i)
    codes.push_back(
        substitute(code, {{sum.depth[0], Sym(word) * nibbles_of_a_word + i % pairs * 2 + i / pairs}}));
  const Scalar packed = substitute(pack_nibbles(builder, sum, word, codes), {{word, pair / pairs}});
  const Scalar shifted = apply(Op::shift_right, {packed, cast(index_value(pair % pairs * 4), DType::int32)});
  return apply(Op::bit_and, {shifted, whole_number(0x000F000F)});
}

Scalar pairs_of_bytes(KernelBuilder& builder, Contraction sum, const Scalar& code, const Sym& pair) {
  const Var word = builder.local(sum.depth[0].extent / 2);
  sum.b = word_at(code, DType::int8, sum.depth[0], word, 2);
  sum.depth = {word};
  return widen(substitute(builder.add_panels(sum), {{word, pair}}));
}

}  // namespace

std::optional<FixedPoint> as_quantized(const Contraction& sum) {
  const std::optional<Affine> form = affine_of(sum, std::identity());
  if (!form) return std::nullopt;
  const Multiplier multiplier = multiplier_of(*form, sum.depth[0]);
  const bool has_nibbles = multiplier.b == DType::int16;
  const PanelCost panels{
      .bytes = 2 * panel_cost(sum).bytes, .operations = has_nibbles ? 2 : 1, .parts = has_nibbles ? 3 : 1};
  return FixedPoint{multiplier, panels};
}

BlockWeights in_short_blocks(KernelBuilder& builder, const Contraction& sum) {
  const std::optional<Affine> form =
      affine_of(sum, [&](const Scalar& part) { return pack_by_blocks(builder, sum, part); });
  if (!form) fail("short blocks need a matmul with quantized weights");
  const Var& axis = sum.depth[0];
  const DepthBlocks blocks = blocks_of(builder, axis, form->block);
  const Var word = builder.local(form->block / nibbles_of_a_word);
  const Var part = builder.local(nibbles_of_a_word / 2);
  const Sym pair = Sym(blocks.block) * blocks.pair.extent + word * part.extent + part;
  const Multiplier multiplier = multiplier_of(*form, axis);
  const Substitution at_block{{axis, Sym(blocks.block) * form->block}};
  return {.blocks = blocks,
          .multiplier = multiplier,
          .within = {word, part},
          .word = multiplier.b == DType::int8 ? pairs_of_bytes(builder, sum, form->code, pair)
                                              : pairs_of_nibbles(builder, sum, form->code, pair),
          .scale = substitute(form->scale, at_block),
          .offset = substitute(form->offset, at_block),
          .value = substitute(form->weight, at_block)};
}

Scalar with_code(const Scalar& value, const Scalar& code) {
  return transform(
      value, [&](ScalarNode node) { return node.op == Op::accumulator ? code : Scalar(std::move(node)); });
}

}  // namespace strop
