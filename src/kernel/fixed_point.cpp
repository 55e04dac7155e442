#include "kernel/fixed_point.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ir/bounds.h"
#include "kernel/int16_blocks.h"
#include "kernel/panels.h"
#include "kernel/tiles.h"
#include "kernel/words.h"

namespace strop {
namespace {

/// A longer block saves little, and lets one large value coarsen more of its neighbours.
constexpr int64_t longest_block = 64;
constexpr int64_t shortest_block = 16;
/// Of a row's results. It is below what int8 weights lose themselves.
constexpr double largest_error = 0x1p-10;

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

Scalar with_code(const Scalar& weight, const Scalar& code) {
  return transform(
      weight, [&](ScalarNode node) { return node.op == Op::accumulator ? code : Scalar(std::move(node)); });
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

/// Rounding to a step of 1 has a variance of 1/12, and each block meets its share of a column's Σ weight².
Scalar add_least_results(KernelBuilder& builder, const Contraction& sum, const Var& block) {
  const int buffer = builder.add_buffer(Storage::packed, sum.column.extent);
  const double factor = 1 / std::sqrt(12 * static_cast<double>(block.extent.constant())) / largest_error;
  builder.add_loops({.axes = {sum.column},
                     .reduced = sum.depth,
                     .term = sum.b * sum.b,
                     .stores = {{buffer,
                                 {sum.column},
                                 apply(Op::sqrt, {accumulator(DType::float32)}) * real_number(factor)}}},
                    default_grain, true);
  return load(buffer, DType::float32, {sum.column});
}

}  // namespace

std::optional<FixedPoint> as_fixed_point(const Contraction& sum) {
  const std::optional<Affine> form = affine_of(sum, std::identity());
  if (!form) return std::nullopt;
  const Multiplier multiplier = multiplier_of(*form, sum.depth[0]);
  const bool has_nibbles = multiplier.b == DType::int16;
  const PanelCost panels{
      .bytes = 2 * panel_cost(sum).bytes, .operations = has_nibbles ? 2 : 1, .parts = has_nibbles ? 3 : 1};
  return FixedPoint{multiplier, panels};
}

FixedPointSum in_fixed_point(KernelBuilder& builder, const Contraction& sum) {
  const std::optional<Affine> form =
      affine_of(sum, [&](const Scalar& part) { return pack_by_blocks(builder, sum, part); });
  if (!form) fail("fixed point needs a matmul with quantized weights");
  const Var& axis = sum.depth[0];
  const DepthBlocks blocks = blocks_of(builder, axis, form->block);
  const Var& block = blocks.block;
  const Var word = builder.local(form->block / nibbles_of_a_word);
  const Var part = builder.local(nibbles_of_a_word / 2);
  const Sym pair = word * part.extent + part;

  Contraction result = sum;
  result.multiplier = multiplier_of(*form, axis);
  result.depth = {block, word, part};
  const Sym place = Sym(block) * (form->block / 2) + pair;
  result.b = result.multiplier.b == DType::int8 ? pairs_of_bytes(builder, sum, form->code, place)
                                                : pairs_of_nibbles(builder, sum, form->code, place);
  const Scalar least_result = add_least_results(builder, sum, block);
  const Shape extents = extents_of(sum.rows);
  const Var each_row = builder.local(product(extents));
  const Int16Rows data(builder, blocks, each_row.extent,
                       is_zero(form->offset) ? BlockKind::plain : BlockKind::with_totals, Storage::shared);
  data.add_kernel(each_row, substitute(sum.a, pair_up(sum.rows, unflatten(each_row, extents))));
  const Sym row = flatten(as_indices(sum.rows), extents);
  result.a = substitute(data.word(row), {{blocks.pair, pair}});
  const Scalar scaled = cast(accumulator(DType::int32), DType::float32) * data.scale(row) * form->scale;
  result.of_block =
      substitute(is_zero(form->offset) ? scaled : apply(Op::fma, {form->offset, data.total(row), scaled}),
                 {{axis, Sym(block) * form->block}});

  const Var half = builder.local(2);
  Contraction floats = sum;
  floats.depth = {block, word, part, half};
  floats.a = substitute(sum.a, {{axis, place * 2 + half}});
  floats.b = with_code(substitute(form->weight, {{axis, Sym(block) * form->block}}),
                       code_in(result.b, 8 * size_of(result.multiplier.b), half));
  return {result, floats, data.scale(row), least_result};
}

void guard_fixed_point(KernelBuilder& builder, const FixedPointSum& sum, const Substitution& point,
                       const Sym& most_rows, Kernel& kernel) {
  Stage integers = kernel.stages.at(0);
  const Var row = integers.axes[0];
  const Var column = integers.axes[1];
  const int slack = builder.add_buffer(Storage::scratch, most_rows);
  const Scalar total = accumulator(DType::float32);
  const Scalar scale = substitute(sum.data_scale, point);
  const Scalar is_trusted = apply(Op::less_equal, {real_number(0), load(slack, DType::float32, {row})});
  const Stage floats{
      .axes = {builder.local(1), column},
      .reduced = sum.floats.depth,
      .term = substitute(sum.floats.a * sum.floats.b, point),
      .stores = integers.stores,
      .tiling = Tiling{.vectors = builder.blocking().tile_vectors, .depth_block = longest_unblocked_sum},
      .guard = {negation(is_trusted), row, true}};
  if (!sum.least_result) {
    const Stage any{
        .axes = {row}, .reduced = {sum.integers.depth[0]}, .term = scale, .stores = {{slack, {row}, total}}};
    kernel.stages = {integers, any, floats};
    return;
  }

  const int width = builder.panel_width();
  const int norms = builder.add_buffer(Storage::scratch, most_rows);
  const int by_lane = builder.add_buffer(Storage::scratch, most_rows * width);
  const Stage norm{.axes = {row},
                   .reduced = {sum.integers.depth[0]},
                   .term = scale * scale,
                   .stores = {{norms, {row}, apply(Op::sqrt, {total})}}};
  // Each panel overwrites the one before, so the last stands for the work item.
  const Scalar least = load(norms, DType::float32, {row}) * substitute(sum.least_result, point);
  integers.stores.push_back(
      {by_lane, {Sym(row) * width + Sym(column) % width}, apply(Op::abs, {total}) - least});
  const Var lane = builder.local(min(column.extent, width));
  const Stage test{.axes = {row},
                   .reduced = {lane},
                   .term = load(by_lane, DType::float32, {Sym(row) * width + lane}),
                   .stores = {{slack, {row}, total}}};
  kernel.stages = {norm, integers, test, floats};
}

}  // namespace strop
