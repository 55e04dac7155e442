#include "kernel/block_product.h"

#include <cmath>

#include "kernel/pack_a.h"
#include "kernel/tiles.h"

// A block's scale needs all of the block, which no tile of its producer has. So the consumer converts the
// data.

namespace strop {
namespace {

/// Of a row's results. The first is below what int8 weights lose themselves. The second is fifty times the
/// usual error.
constexpr double largest_error_of_short_blocks = 0x1p-10;
constexpr double largest_error_of_long_blocks = 0x1p-7;

/// Of a converted value. Narrower layers gain nothing, and would make a fifth of MobileNetV2's error.
constexpr int64_t fewest_uses = 48;

/// Converting this many values once more takes about as long as a barrier.
constexpr int64_t most_repeated_values = 8192;

/// Adds the kernel that finds it. Rounding to a step of 1 has a variance of 1/12, and each block meets its
/// share of a column's Σ weight².
Scalar add_least_results(KernelBuilder& builder, const Contraction& sum, const Var& block, double error) {
  const int buffer = builder.add_buffer(Storage::packed, sum.column.extent);
  const double factor = 1 / std::sqrt(12 * static_cast<double>(block.extent.constant())) / error;
  const Scalar least = apply(Op::sqrt, {accumulator(DType::float32)}) * real_number(factor);
  builder.add_loops({.axes = {sum.column},
                     .reduced = sum.depth,
                     .term = sum.b * sum.b,
                     .stores = {{buffer, {sum.column}, least}}},
                    default_grain, true);
  return load(buffer, DType::float32, {sum.column});
}

/// One of the two signed codes, of `bits` each, in the low bits of a word.
Scalar code_in(const Scalar& word, int bits, const Sym& half) {
  const Scalar shift = cast(index_value(32 - (half + 1) * bits), DType::int32);
  return apply(Op::shift_right, {apply(Op::shift_left, {word, shift}), whole_number(32 - bits)});
}

}  // namespace

std::optional<FixedPoint> as_fixed_point(const Contraction& sum, int int16_block) {
  if (sum.multiplier.is_wide()) return std::nullopt;
  if (const std::optional<FixedPoint> quantized = as_quantized(sum)) return quantized;
  const bool suits =
      int16_block != 0 && sum.b_is_constant && sum.multiplier.kind == Multiplier::Kind::fma &&
      sum.batch.empty() && !sum.depth.empty() && product(extents_of(sum.depth)).is_constant() &&
      sum.depth.back().extent.constant() >= shortest_long_block && panel_cost(sum).bytes >= sizeof(int16_t);
  if (!suits) return std::nullopt;
  const Shape taps = extents_of({sum.depth.begin(), sum.depth.end() - 1});
  if (hint_of(product(taps) * sum.column.extent) < fewest_uses) return std::nullopt;
  return FixedPoint{int16_pairs, {}, long_block_size(sum.depth.back().extent.constant(), int16_block)};
}

bool converts_own_rows(int64_t taps, int64_t values, int64_t panel_blocks) {
  return taps == 1 && values * (panel_blocks - 1) <= most_repeated_values;
}

BlockProduct::BlockProduct(KernelBuilder& builder, Contraction sum, const Blocks* own_rows)
    : integers(sum), builder_(builder), floats_(sum) {
  const bool is_quantized = as_quantized(sum).has_value();
  if (!is_quantized) {
    const Scalar scale = add_channel_scales(builder, sum, {sum.depth.back()});
    sum.a = sum.a * scale;
    sum.b = sum.b / scale;
  }
  const BlockWeights weights = is_quantized ? in_short_blocks(builder, sum) : in_long_blocks(builder, sum);
  const DepthBlocks& blocks = weights.blocks;
  BlockKind kind = is_quantized ? BlockKind::short_block : BlockKind::long_block;
  if (!is_zero(weights.offset)) kind = BlockKind::short_with_total;

  const Copy pixels = pixels_of(builder, sum);
  const Shape extents = extents_of(pixels.axes);
  const Var pixel = builder.local(product(extents));
  const Scalar value = substitute(pixels.element, pair_up(pixels.axes, unflatten(pixel, extents)));
  const Int16Rows data(builder, blocks, own_rows != nullptr ? own_rows->size : pixel.extent, kind,
                       own_rows != nullptr ? Storage::scratch : Storage::shared);
  Sym row = flatten(pixels.indices, extents);
  if (own_rows != nullptr) {
    converting_ =
        data.stages({own_rows->inner}, own_rows->inner, substitute(value, {{pixel, own_rows->position}}));
    row = own_rows->inner;
  } else {
    data.add_kernel(pixel, value);
  }

  // The emitter ends a block at each step of the first axis, so the taps join that.
  std::vector<Var> outer = sum.depth;
  outer.back() = blocks.block;
  const Var block = builder.local(product(extents_of(outer)));
  const auto by_block = [values = pair_up(outer, unflatten(block, extents_of(outer)))](const Scalar& x) {
    return substitute(x, values);
  };
  const Sym pair = flatten(as_indices(weights.within), extents_of(weights.within));
  data_scale_ = by_block(data.scale(row));
  integers.multiplier = weights.multiplier;
  integers.depth = weights.within;
  integers.depth.insert(integers.depth.begin(), block);
  integers.a = by_block(substitute(data.word(row), {{blocks.pair, pair}}));
  integers.b = by_block(weights.word);
  const Scalar scaled = cast(accumulator(DType::int32), DType::float32) * data.scale(row) * weights.scale;
  integers.of_block =
      by_block(is_zero(weights.offset) ? scaled : apply(Op::fma, {weights.offset, data.total(row), scaled}));

  const Var half = builder.local(2);
  floats_.depth = integers.depth;
  floats_.depth.push_back(half);
  floats_.a = by_block(blocks.at(sum.a, 2 * pair + half));
  floats_.b =
      by_block(with_code(weights.value, code_in(weights.word, 8 * size_of(weights.multiplier.b), half)));
  least_result_ = add_least_results(
      builder, sum, block, is_quantized ? largest_error_of_short_blocks : largest_error_of_long_blocks);
}

void BlockProduct::complete(Kernel& kernel, const Substitution& point, const Sym& most_rows) const {
  Stage products = kernel.stages.at(0);
  const Var row = products.axes[0];
  const Var column = products.axes[1];
  const int lanes = builder_.target.lanes;
  const int norms = builder_.add_buffer(Storage::scratch, most_rows);
  const int by_lane = builder_.add_buffer(Storage::scratch, most_rows * lanes);
  const int slack = builder_.add_buffer(Storage::scratch, most_rows);
  const Scalar total = accumulator(DType::float32);
  const Scalar scale = substitute(data_scale_, point);
  const Stage norm{.axes = {row},
                   .reduced = {integers.depth[0]},
                   .term = scale * scale,
                   .stores = {{norms, {row}, apply(Op::sqrt, {total})}}};
  const Var lane = builder_.local(min(column.extent, lanes));
  const Stage clear{.axes = {row, lane}, .stores = {{by_lane, {Sym(row) * lanes + lane}, real_number(0)}}};
  const Scalar before = load(by_lane, DType::float32, {Sym(row) * lanes + Sym(column) % lanes});
  const Scalar least = load(norms, DType::float32, {row}) * substitute(least_result_, point);
  // The first vector of each panel stands for the rest.
  products.stores.push_back({by_lane,
                             before->indices,
                             before + (apply(Op::abs, {total}) - least),
                             {lanes - 1 - Sym(column) % builder_.panel_width()}});
  const Stage test{.axes = {row},
                   .reduced = {lane},
                   .term = load(by_lane, DType::float32, {Sym(row) * lanes + lane}),
                   .stores = {{slack, {row}, total}}};
  const Scalar is_trusted = apply(Op::less_equal, {real_number(0), load(slack, DType::float32, {row})});
  const Stage again{
      .axes = {builder_.local(1), column},
      .reduced = floats_.depth,
      .term = substitute(floats_.a * floats_.b, point),
      .stores = kernel.stages[0].stores,
      .tiling = Tiling{.vectors = builder_.blocking().tile_vectors, .depth_block = longest_unblocked_sum},
      .guard = {negation(is_trusted), row, true}};
  kernel.stages = converting_;
  kernel.stages.insert(kernel.stages.end(), {norm, clear, products, test, again});
}

}  // namespace strop
