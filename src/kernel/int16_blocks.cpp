#include "kernel/int16_blocks.h"

#include "ir/bounds.h"

namespace strop {
namespace {

/// With shorter blocks, pretrained models are hardly more accurate.
constexpr int64_t longest_block = 256;
constexpr int64_t block_multiple = 8;
/// Rounding adds at most √256 / 2 to a block's norm, and (46000 + 8)² < 2^31.
constexpr double largest_norm = 46000;
constexpr int64_t values_of_a_work_item = 4096;

Scalar code_of(const Scalar& scaled) {
  return apply(Op::saturate, {scaled, real_number(-INT16_MAX), real_number(INT16_MAX)});
}

/// The stages that leave in `inverse` the factor that takes a block of `x` to its codes. The squares are of
/// values that are scaled already, so that none overflows or vanishes.
std::vector<Stage> inverse_scales(const std::vector<Var>& axes, const Var& within, const Scalar& x,
                                  const Scalar& inverse, bool bounds_norm) {
  const Scalar total = accumulator(DType::float32);
  std::vector<Stage> stages{
      {.axes = axes,
       .reduced = {within},
       .combine = Op::max,
       .term = apply(Op::abs, {x}),
       .stores = {{inverse->tensor, inverse->indices, real_number(1) / scale_for(total, INT16_MAX)}}}};
  if (!bounds_norm) return stages;
  const Scalar share = apply(Op::min, {real_number(largest_norm) / apply(Op::sqrt, {total}), real_number(1)});
  stages.push_back({.axes = axes,
                    .reduced = {within},
                    .term = (x * inverse) * (x * inverse),
                    .stores = {{inverse->tensor, inverse->indices, inverse * share}}});
  return stages;
}

}  // namespace

Scalar DepthBlocks::at(const Scalar& x, const Sym& within) const {
  const Sym step = Sym(block) * size() + within;
  return when({axis.extent - 1 - step}, substitute(x, {{axis, step}}), literal(x->dtype, 0.0));
}

int64_t long_block_size(int64_t terms) {
  return round_up(ceil_div(terms, ceil_div(terms, longest_block)), block_multiple);
}

DepthBlocks blocks_of(KernelBuilder& builder, const Var& axis, int64_t size) {
  return {axis, builder.local(ceil_div(axis.extent, size)), builder.local(size / 2)};
}

Int16Rows::Int16Rows(KernelBuilder& builder, DepthBlocks blocks, const Sym& rows, BlockKind kind,
                     Storage storage)
    : builder_(builder),
      blocks_(std::move(blocks)),
      kind_(kind),
      codes_(builder.add_buffer(storage, rows * blocks_.block.extent * blocks_.size(), DType::int16)),
      scales_(builder.add_buffer(storage, rows * blocks_.block.extent)),
      totals_(kind == BlockKind::with_totals ? builder.add_buffer(storage, rows * blocks_.block.extent)
                                             : scales_) {}

std::vector<Stage> Int16Rows::stages(std::vector<Var> axes, const Sym& row, const Scalar& x) const {
  axes.push_back(blocks_.block);
  const Var within = builder_.local(blocks_.size());
  const Scalar value = blocks_.at(x, within);
  const Scalar inverse = scale(row);  // until the codes are made
  std::vector<Stage> all = inverse_scales(axes, within, value, inverse, kind_ == BlockKind::bounded_norm);
  const Sym at = place(row) * blocks_.size() + within;
  all.push_back({.axes = axes, .stores = {{codes_, {at}, cast(code_of(value * inverse), DType::int16)}}});
  all.back().axes.push_back(within);
  if (kind_ == BlockKind::with_totals) {
    // They add up the rounded values, so that an offset which cancels the codes cancels their error too.
    all.push_back(
        {.axes = axes,
         .reduced = {within},
         .term = widen(load(codes_, DType::int16, {at})),
         .stores = {{totals_, {place(row)}, cast(accumulator(DType::int32), DType::float32) / inverse}}});
  }
  // One axis for the last two, which are often both short.
  const Var row_axis = axes.end()[-2];
  const Var both = builder_.local(row_axis.extent * blocks_.block.extent);
  const Sym merged = substitute(place(row), {{row_axis, 0}, {blocks_.block, both}});
  axes.pop_back();
  axes.back() = both;
  all.push_back({.axes = axes,
                 .stores = {{scales_, {merged}, real_number(1) / load(scales_, DType::float32, {merged})}}});
  return all;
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

Int16Panels add_int16_panels(KernelBuilder& builder, Contraction sum, const DepthBlocks& blocks) {
  const Scalar weights = sum.b;
  sum.depth.back() = blocks.block;
  std::vector<Var> axes = sum.depth;
  axes.push_back(sum.column);
  const int buffer = builder.add_buffer(Storage::packed, product(extents_of(axes)));
  const Scalar inverse = load(buffer, DType::float32, {flatten(as_indices(axes), extents_of(axes))});
  const Var within = builder.local(blocks.size());
  for (const Stage& stage : inverse_scales(axes, within, blocks.at(weights, within), inverse, true))
    builder.add_loops(stage, default_grain, true, 1);
  sum.b = real_number(1) / inverse;
  const Scalar scale = builder.add_panels(sum);

  const auto code = [&](int half) {
    return code_of(blocks.at(weights, 2 * Sym(blocks.pair) + half) * inverse);
  };
  sum.b = word_of({code(0), code(1)}, DType::int16);
  sum.depth.push_back(blocks.pair);
  return {builder.add_panels(sum), scale};
}

Scalar code_in(const Scalar& word, int bits, const Sym& half) {
  const Scalar shift = cast(index_value(32 - (half + 1) * bits), DType::int32);
  return apply(Op::shift_right, {apply(Op::shift_left, {word, shift}), whole_number(32 - bits)});
}

}  // namespace strop
