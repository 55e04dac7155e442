#include "kernel/bilinear.h"

#include <utility>

#include "kernel/int16_blocks.h"
#include "kernel/winograd_guard.h"
#include "kernel/words.h"
#include "runtime/memory.h"

namespace strop {
namespace {

/// Keeps the positions' rows, which a transform touches together, out of each other's cache sets.
constexpr int64_t position_padding = 16;

/// Adds the kernel that transforms and packs the weights, and returns the load of one.
Scalar pack_weights(KernelBuilder& builder, const Bilinear& algorithm, const Var& word) {
  const Var& position = algorithm.position;
  const Multiplier& multiplier = algorithm.multiplier;
  const int width = builder.panel_width();
  const Scalar zero = literal(multiplier.sum, 0.0);
  Packing packing = builder.pack(
      {.b = zero, .batch = algorithm.sum.batch, .column = algorithm.sum.column, .depth = {position, word}},
      width, algorithm.sum.b_is_constant ? Storage::packed : Storage::shared);
  Stage& stage = packing.stage;
  const Store whole = std::exchange(stage.stores, {})[0];
  const Sym column = Sym(stage.axes.at(algorithm.sum.batch.size())) * width + stage.axes.back();
  std::erase(stage.axes, position);
  for (Scalar value : algorithm.weights(column, stage.first)) {
    if (multiplier.steps > 1) value = word_at(value, multiplier.b, algorithm.depth, word, multiplier.steps);
    stage.stores.push_back(
        {whole.buffer, {substitute(whole.indices[0], {{position, length(stage.stores)}})}, value});
  }
  if (multiplier.steps > 1) stage.first.clear();
  builder.add_loops(stage, default_grain, algorithm.sum.b_is_constant);
  return packing.element;
}

/// A buffer of transformed inputs. Where tiles are adjacent, those of one cache line stay together.
struct Inputs {
  Inputs(KernelBuilder& builder, const Bilinear& algorithm, Storage storage, const Sym& tiles)
      : algorithm(algorithm),
        together(algorithm.is_weight_gradient ? cache_line_bytes / sizeof(float) : 1),
        stride(ceil_div(tiles, together) * together * algorithm.depth.extent +
               position_padding * algorithm.multiplier.steps),
        buffer(builder.add_buffer(storage, stride * algorithm.position.extent, algorithm.multiplier.a)) {}

  /// In units of `steps` elements, of which `depth` counts those of a tile.
  Sym offset(const Sym& position, const Sym& tile, const Var& depth, int steps) const {
    return stride / steps * position + (tile / together * depth.extent + depth) * together + tile % together;
  }

  /// Puts the input's `tile` in the place of `axis`.
  Stage transform(const Var& axis, const Sym& tile) const {
    Stage stage{.axes = {axis, algorithm.depth}};
    if (algorithm.is_weight_gradient) std::ranges::reverse(stage.axes);
    for (const Scalar& value : algorithm.inputs(tile, stage.first)) {
      stage.stores.push_back({buffer,
                              {offset(length(stage.stores), axis, algorithm.depth, 1)},
                              cast(value, algorithm.multiplier.a)});
    }
    return stage;
  }

  const Bilinear& algorithm;
  int64_t together;
  Sym stride;  // of the positions
  int buffer;
};

/// Makes the stage multiply long blocks of int16. Returns the stages in which a work item converts the
/// transformed inputs of its `tiles`.
std::vector<Stage> round_to_int16(KernelBuilder& builder, const Bilinear& algorithm, const Blocks& tiles,
                                  const Scalar& weight, const Substitution& in_panel, Stage& products) {
  Contraction transformed{.b = weight,
                          .column = algorithm.sum.column,
                          .depth = {algorithm.position, algorithm.depth},
                          .b_is_constant = true};
  const Scalar scale = add_channel_scales(builder, transformed, transformed.depth);
  transformed.b = weight / scale;
  const BlockWeights weights = in_long_blocks(builder, transformed);
  const DepthBlocks& blocks = weights.blocks;
  const Int16Rows data(builder, blocks, algorithm.position.extent * tiles.size, BlockKind::long_block,
                       Storage::scratch);
  const Sym row = algorithm.position * tiles.size + tiles.inner;
  std::vector<Stage> converting =
      data.stages({algorithm.position, tiles.inner}, row, products.term->operands[0] * scale);
  products.reduced = {blocks.block, blocks.pair};
  products.term = data.word(row) * substitute(weights.word, in_panel);
  products.of_block =
      cast(accumulator(DType::int32), DType::float32) * data.scale(row) * substitute(weights.scale, in_panel);
  products.tiling = builder.tiling(int16_pairs);
  products.tiling->depth_block = 0;
  return converting;
}

}  // namespace

std::vector<Sym> in_range(const Substitution& values) {
  std::vector<Sym> conditions;
  for (size_t i = values.size() - 2; i < values.size(); ++i) {
    const Sym margin = values[i].first.extent - 1 - values[i].second;
    if (!never_negative(margin)) conditions.push_back(margin);
  }
  return conditions;
}

void build_bilinear(KernelBuilder& builder, const Bilinear& algorithm) {
  const auto& schedule = builder.schedule.as<WinogradSchedule>();
  const Var& position = algorithm.position;
  const Var& depth = algorithm.depth;
  const int width = builder.panel_width();
  const Blocks tiles = builder.cut(algorithm.tiles, schedule.row_block, VarKind::work_item);
  const Blocks columns =
      builder.cut(algorithm.sum.column.extent, int64_t{schedule.panel_block} * width, VarKind::work_item);
  const Blocks panels = builder.cut(columns.inner.extent, width, VarKind::local);
  const Substitution in_panel{{algorithm.sum.column, columns.size * columns.block + panels.position}};
  Kernel kernel{.parallel = builder.work_item_axes(algorithm.sum.batch, tiles, columns)};

  const Multiplier& multiplier = algorithm.multiplier;
  const int steps = multiplier.steps;
  const Var word = steps == 1 ? depth : builder.local(depth.extent / steps);
  const Scalar weight = pack_weights(builder, algorithm, word);
  const bool shared = schedule.shared_transform != 0 && algorithm.sum.batch.empty();
  const Inputs inputs(builder, algorithm, shared ? Storage::shared : Storage::scratch,
                      shared ? algorithm.tiles : tiles.size);
  if (shared) {
    const Var tile = builder.local(algorithm.tiles);
    builder.add_loops(inputs.transform(tile, tile), default_grain, false);
  }

  const Sym product_stride = tiles.size * width + position_padding;
  const int products = builder.add_buffer(Storage::scratch, product_stride * position.extent, multiplier.sum);
  const Sym product_at = product_stride * position + Sym(tiles.inner) * width + panels.inner;
  const Sym input_at = inputs.offset(position, shared ? tiles.position : tiles.inner, word, steps);
  kernel.stages.push_back(
      {.axes = {position, tiles.inner, panels.inner},
       .reduced = {word},
       .term = load(inputs.buffer, multiplier.sum, {input_at}) * substitute(weight, in_panel),
       .stores = {{products, {product_at}, accumulator(multiplier.sum)}},
       .tiling = builder.tiling(multiplier)});
  std::vector<Stage> ahead;
  if (schedule.fixed_point != 0)
    ahead = round_to_int16(builder, algorithm, tiles, weight, in_panel, kernel.stages.back());
  if (!shared) ahead.insert(ahead.begin(), inputs.transform(tiles.inner, tiles.position));

  std::vector<Scalar> each;
  for (int64_t i = 0; i < position.extent.constant(); ++i)
    each.push_back(load(products, multiplier.sum, {substitute(product_at, {{position, i}})}));
  Stage results{.axes = {tiles.inner, panels.inner}};
  const std::vector<Scalar> sums = algorithm.results(each, results.first);
  for (const Scalar& sum : sums) {
    const Substitution values = algorithm.locate(tiles.position, length(results.stores));
    results.stores.push_back(store_at(algorithm.epilogue, values, sum, in_range(values)));
  }
  kernel.stages.push_back(substitute(std::move(results), in_panel));
  if (is_float(multiplier.sum))  // integers are exact
    guard_winograd(builder, algorithm, {tiles, panels.inner, in_panel[0].second - panels.inner}, each, sums,
                   kernel);
  put_in_loop(kernel.stages, panels.block);
  kernel.stages.insert(kernel.stages.begin(), ahead.begin(), ahead.end());
  builder.add(std::move(kernel));
}

}  // namespace strop
