#include "kernel/bilinear.h"

#include "kernel/words.h"

#include <utility>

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
  Packing packing = builder.pack({.right = zero, .column = algorithm.column, .depth = {position, word}},
                                 width, algorithm.weights_are_known ? Storage::packed : Storage::shared);
  Stage& stage = packing.stage;
  const Store whole = std::exchange(stage.stores, {})[0];
  const Sym column = Sym(stage.axes.front()) * width + stage.axes.back();
  std::erase(stage.axes, position);
  for (Scalar value : algorithm.weights(column, stage.first)) {
    if (multiplier.steps > 1)
      value = word_at(value, multiplier.right, algorithm.depth, word, multiplier.steps);
    stage.stores.push_back(
        {whole.buffer, {substitute(whole.indices[0], {{position, length(stage.stores)}})}, value});
  }
  if (multiplier.steps > 1) stage.first.clear();
  builder.add_loops(stage, default_task_elements, algorithm.weights_are_known);
  return packing.element;
}

Stage transform_inputs(const Bilinear& algorithm, const Var& axis, const Sym& tile, int buffer,
                       const Sym& position_stride) {
  Stage stage{.axes = {axis, algorithm.depth}};
  for (const Scalar& value : algorithm.inputs(tile, stage.first)) {
    const Sym offset =
        position_stride * length(stage.stores) + axis * algorithm.depth.extent + algorithm.depth;
    stage.stores.push_back({buffer, {offset}, cast(value, algorithm.multiplier.left)});
  }
  return stage;
}

}  // namespace

void build_bilinear(KernelBuilder& builder, const Bilinear& algorithm) {
  const Schedule& schedule = builder.schedule;
  const Var& position = algorithm.position;
  const Var& depth = algorithm.depth;
  const int width = builder.panel_width();
  const Blocks tiles = builder.cut(algorithm.tiles, schedule.row_block, VarKind::task);
  const Blocks columns =
      builder.cut(algorithm.column.extent, int64_t{schedule.panel_block} * width, VarKind::task);
  const Blocks panels = builder.cut(columns.inner.extent, width, VarKind::local);
  const Substitution in_panel{{algorithm.column, columns.size * columns.block + panels.position}};
  Kernel kernel{.parallel = builder.task_axes({}, tiles, columns), .serial = panels.block};

  const Multiplier& multiplier = algorithm.multiplier;
  const int steps = multiplier.steps;
  const Var word = steps == 1 ? depth : builder.local(depth.extent / steps);
  const Scalar weight = pack_weights(builder, algorithm, word);
  const bool shared = schedule.shared_transform != 0;
  const Sym input_stride = (shared ? algorithm.tiles : tiles.size) * depth.extent + position_padding * steps;
  const int inputs = builder.add_buffer(shared ? Storage::shared : Storage::scratch,
                                        input_stride * position.extent, multiplier.left);
  if (shared) {
    const Var tile = builder.local(algorithm.tiles);
    builder.add_loops(transform_inputs(algorithm, tile, tile, inputs, input_stride), default_task_elements,
                      false);
  } else {
    kernel.stages.push_back(transform_inputs(algorithm, tiles.inner, tiles.position, inputs, input_stride));
    kernel.hoisted = 1;
  }

  const Sym product_stride = tiles.size * width + position_padding;
  const int products = builder.add_buffer(Storage::scratch, product_stride * position.extent, multiplier.sum);
  const Sym product_at = product_stride * position + Sym(tiles.inner) * width + panels.inner;
  const Sym input_at =
      input_stride / steps * position + (shared ? tiles.position : tiles.inner) * word.extent + word;
  kernel.stages.push_back({.axes = {position, tiles.inner, panels.inner},
                           .reduced = {word},
                           .term = load(inputs, multiplier.sum, {input_at}) * substitute(weight, in_panel),
                           .stores = {{products, {product_at}, accumulator(multiplier.sum)}},
                           .tiling = builder.tiling(multiplier)});

  std::vector<Scalar> each;
  for (int64_t i = 0; i < position.extent.constant(); ++i)
    each.push_back(load(products, multiplier.sum, {substitute(product_at, {{position, i}})}));
  kernel.stages.push_back(substitute(algorithm.results(each, tiles.position), in_panel));
  kernel.stages.back().axes = {tiles.inner, panels.inner};
  builder.add(std::move(kernel));
}

}  // namespace strop
