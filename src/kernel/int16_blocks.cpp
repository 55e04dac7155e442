#include "kernel/int16_blocks.h"

#include <cfloat>
#include <cmath>

#include "ir/bounds.h"
#include "kernel/borders.h"

namespace strop {
namespace {

constexpr int64_t block_multiple = 8;
/// Rounding adds at most √256 / 2 to the norm of the longest block, and (32760 + 8) × (65500 + 8) < 2^31.
/// Data has the lower limit, which no single code can pass either, so that one sum gives its scale.
constexpr double norm_of_data = 32760;
constexpr double norm_of_weights = 65500;
constexpr double least_channel_scale = 0x1p-50;
// A channel's share is 1 for the largest weights, and its scale is
//
//   min(share / (share + knee), share + (share / knee)²)
//
// Down to a share of about 1/16, the first term hardly moves channels against each other: large weights tend
// to meet large data, and evening them out makes pretrained models worse. The second raises tiny ones in
// full.
constexpr double knee = 1.0 / 8;
constexpr int64_t values_of_a_work_item = 4096;

// That sum is Σ |x| (2^60 |x| + 1). It is 2^60 times the square of a norm from 2^-48 to 2^34, and it is zero
// only for zeros.
constexpr double magnification = 0x1p60;
constexpr double least_sum = 0x1p-36;

Scalar magnified_square(const Scalar& x) {
  const Scalar size = apply(Op::abs, {x});
  return size * apply(Op::fma, {size, real_number(magnification), real_number(1)});
}

Scalar long_scale(const Scalar& sum) {
  const Scalar scale = apply(Op::sqrt, {sum}) * real_number(1 / std::sqrt(magnification) / norm_of_data);
  const Scalar is_usual = apply(Op::less_equal, {real_number(least_sum), sum});
  const Scalar is_zero = apply(Op::equal, {sum, real_number(0)});
  return apply(Op::select, {is_usual, apply(Op::fma, {sum, real_number(0), scale}),
                            apply(Op::select, {is_zero, sum, real_number(NAN)})});
}

Scalar code_of(const Scalar& scaled) {
  return apply(Op::saturate, {scaled, real_number(-INT16_MAX), real_number(INT16_MAX)});
}

}  // namespace

Scalar DepthBlocks::at(const Scalar& x, const Sym& within) const {
  const Sym step = Sym(block) * size() + within;
  return when({axis.extent - 1 - step}, substitute(x, {{axis, step}}), literal(x->dtype, 0.0));
}

int64_t long_block_size(int64_t terms, int64_t longest) {
  return round_up(ceil_div(terms, ceil_div(terms, longest)), block_multiple);
}

DepthBlocks blocks_of(KernelBuilder& builder, const Var& axis, int64_t size) {
  return {axis, builder.local(ceil_div(axis.extent, size)), builder.local(size / 2)};
}

DepthBlocks long_blocks_of(KernelBuilder& builder, const Var& axis) {
  return blocks_of(builder, axis, long_block_size(axis.extent.constant(), builder.group.int16_block));
}

Int16Rows::Int16Rows(KernelBuilder& builder, DepthBlocks blocks, const Sym& rows, BlockKind kind,
                     Storage storage)
    : builder_(builder),
      blocks_(std::move(blocks)),
      kind_(kind),
      codes_(builder.add_buffer(storage, rows * blocks_.block.extent * blocks_.size(), DType::int16)),
      scales_(builder.add_buffer(storage, rows * blocks_.block.extent)),
      inverses_(builder.add_buffer(storage, rows * blocks_.block.extent)),
      sums_(builder.add_buffer(storage, rows * blocks_.block.extent)) {}

std::vector<Stage> Int16Rows::stages(std::vector<Var> axes, const Sym& row, const Scalar& x) const {
  const bool is_long = kind_ == BlockKind::long_block;
  // Scales are worked out along one axis for the rows and their blocks, which are often both short.
  Stage scaling{.axes = axes};
  scaling.axes.back() = builder_.local(axes.back().extent * blocks_.block.extent);
  const Sym each = substitute(row, {{axes.back(), 0}}) * blocks_.block.extent + scaling.axes.back();
  const Scalar sum = load(sums_, DType::float32, {each});
  const Scalar new_scale = is_long ? long_scale(sum) : scale_for(sum, INT16_MAX);
  scaling.stores = {{scales_, {each}, new_scale},
                    {inverses_, {each}, real_number(1) / apply(Op::max, {new_scale, real_number(FLT_MIN)})}};

  axes.push_back(blocks_.block);
  const Var within = builder_.local(blocks_.size());
  const Scalar value = blocks_.at(x, within);
  // A block may span several runs of memory, as the heads of attention's result are.
  const Stage measuring =
      with_unflattened_terms(builder_, {.axes = axes,
                                        .reduced = {within},
                                        .combine = is_long ? Op::add : Op::max,
                                        .term = is_long ? magnified_square(value) : apply(Op::abs, {value}),
                                        .stores = {{sums_, {place(row)}, accumulator(DType::float32)}}});
  const Sym at = place(row) * blocks_.size() + within;
  const Scalar code = code_of(value * load(inverses_, DType::float32, {place(row)}));
  Stage rounding{.axes = axes, .stores = {{codes_, {at}, cast(code, DType::int16)}}};
  rounding.axes.push_back(within);
  rounding = with_unflattened_axes(builder_, std::move(rounding));
  if (kind_ != BlockKind::short_with_total) return {measuring, scaling, rounding};
  // It adds up the rounded values, so that an offset which cancels the codes cancels their error too.
  const Stage adding{
      .axes = axes,
      .reduced = {within},
      .term = widen(load(codes_, DType::int16, {at})),
      .stores = {{sums_, {place(row)}, cast(accumulator(DType::int32), DType::float32) * scale(row)}}};
  return {measuring, scaling, rounding, adding};
}

void Int16Rows::add_kernel(const Var& row, const Scalar& x) const {
  const int64_t together = ceil_div(values_of_a_work_item, blocks_.axis.extent.constant());
  const Blocks rows = builder_.cut(row.extent, together, VarKind::work_item);
  builder_.add({.parallel = {rows.block},
                .stages = stages({rows.inner}, rows.position, substitute(x, {{row, rows.position}}))});
}

Scalar Int16Rows::word(const Sym& row) const {
  return load(codes_, DType::int32, {place(row) * blocks_.pair.extent + blocks_.pair});
}

Scalar add_channel_scales(KernelBuilder& builder, const Contraction& sum, const std::vector<Var>& axes) {
  const Scalar total = accumulator(DType::float32);
  const int inverses = builder.add_buffer(Storage::packed, sum.column.extent);
  builder.add_loops({.axes = {sum.column},
                     .reduced = sum.depth,
                     .combine = Op::max,
                     .term = apply(Op::abs, {sum.b}),
                     .stores = {{inverses, {sum.column}, real_number(1) / scale_for(total, 1)}}},
                    default_grain, true, 1);
  // Each weight counts relative to the largest of its column, and not at all if it is not finite.
  std::vector<Var> others = sum.depth;
  others.insert(others.begin(), sum.column);
  std::erase_if(others, [&](const Var& axis) { return contains(axes, axis); });
  const Scalar relative = sum.b * load(inverses, DType::float32, {sum.column});
  const Scalar square = relative * relative;
  const auto new_table = [&](const std::vector<Var>& by) {
    return load(builder.add_buffer(Storage::packed, product(extents_of(by))), DType::float32,
                {flatten(as_indices(by), extents_of(by))});
  };
  const Scalar own = new_table(axes);
  builder.add_loops(
      {.axes = axes,
       .reduced = others,
       .term = apply(Op::select, {apply(Op::less, {square, real_number(2)}), square, real_number(0)}),
       .stores = {{own->tensor, own->indices, total}}},
      default_grain, true, 1);

  // A block lies along the last axis, so only those channels are compared.
  const std::vector<Var> outer(axes.begin(), axes.end() - 1);
  const Scalar largest = new_table(outer);
  builder.add_loops({.axes = outer,
                     .reduced = {axes.back()},
                     .combine = Op::max,
                     .term = apply(Op::max, {own, real_number(FLT_MIN)}),
                     .stores = {{largest->tensor, largest->indices, total}}},
                    default_grain, true, 1);
  const Scalar share = apply(Op::sqrt, {own / largest});
  const Scalar bend = share / real_number(knee);
  const Scalar least = apply(Op::min, {bend / (bend + real_number(1)), share + bend * bend});
  const Scalar factor = apply(Op::max, {least, real_number(least_channel_scale)});
  const Scalar scale = new_table(axes);
  builder.add_loops({.axes = axes, .stores = {{scale->tensor, scale->indices, factor}}}, default_grain, true,
                    1);
  return scale;
}

BlockWeights in_long_blocks(KernelBuilder& builder, Contraction sum) {
  const DepthBlocks blocks = long_blocks_of(builder, sum.depth.back());
  const Scalar weights = sum.b;
  sum.depth.back() = blocks.block;
  std::vector<Var> axes = sum.depth;
  axes.push_back(sum.column);
  const int buffer = builder.add_buffer(Storage::packed, product(extents_of(axes)));
  const Scalar inverse = load(buffer, DType::float32, {flatten(as_indices(axes), extents_of(axes))});
  const Var within = builder.local(blocks.size());
  const Scalar total = accumulator(DType::float32);
  const auto set_inverse = [&](Op combine, const Scalar& term, const Scalar& value) {
    builder.add_loops({.axes = axes,
                       .reduced = {within},
                       .combine = combine,
                       .term = term,
                       .stores = {{buffer, inverse->indices, value}}},
                      default_grain, true, 1);
  };
  // The squares are of values that are scaled already, so that none overflows or vanishes.
  const Scalar weight = blocks.at(weights, within);
  set_inverse(Op::max, apply(Op::abs, {weight}), real_number(1) / scale_for(total, INT16_MAX));
  set_inverse(
      Op::add, (weight * inverse) * (weight * inverse),
      inverse * apply(Op::min, {real_number(norm_of_weights) / apply(Op::sqrt, {total}), real_number(1)}));
  sum.b = real_number(1) / inverse;
  const Scalar scale = builder.add_panels(sum);

  const auto code = [&](int half) {
    return code_of(blocks.at(weights, 2 * Sym(blocks.pair) + half) * inverse);
  };
  sum.b = word_of({code(0), code(1)}, DType::int16);
  sum.depth.push_back(blocks.pair);
  return {.blocks = blocks,
          .within = {blocks.pair},
          .word = builder.add_panels(sum),
          .scale = scale,
          .value = cast(accumulator(DType::int32), DType::float32) * scale};
}

}  // namespace strop
