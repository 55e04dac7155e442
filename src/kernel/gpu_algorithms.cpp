#include "base/error.h"
#include "ir/bounds.h"
#include "kernel/access.h"
#include "kernel/block_tile.h"
#include "kernel/borders.h"

namespace strop {
namespace {

/// Rearranges weights, in their narrow type, so that a block reads them in the order that it stores them.
Scalar packed_weights(KernelBuilder& builder, const Contraction& sum, bool by_depth) {
  const Scalar weight = unwidened(sum.b);
  const Sym depth = product(extents_of(sum.depth));
  const Sym step = flatten(as_indices(sum.depth), extents_of(sum.depth));
  const Sym pitch = ceil_div(by_depth ? depth : sum.column.extent, gpu_lanes) * gpu_lanes;
  const Sym matrix = pitch * (by_depth ? sum.column.extent : depth);
  const Sym offset = flatten(as_indices(sum.batch), extents_of(sum.batch)) * matrix +
                     (by_depth ? pitch * sum.column + step : pitch * step + sum.column);
  const int buffer =
      builder.add_buffer(Storage::packed, product(extents_of(sum.batch)) * matrix, weight->dtype);
  std::vector<Var> axes = sum.batch;
  axes.insert(axes.end(), sum.depth.begin(), sum.depth.end());
  axes.push_back(sum.column);
  builder.add_loops({.axes = axes, .stores = {{buffer, {offset}, weight}}}, default_grain, true);
  return cast(load(buffer, weight->dtype, {offset}), sum.b->dtype);
}

/// Every column of a product with a row or two reads that row again. So unless it lies in memory as it is
/// used, as a flattened image does not, it is computed once.
Stage with_plain_rows(KernelBuilder& builder, Stage stage, const Contraction& sum) {
  constexpr int64_t fewest_columns = 64;
  if (sum.depth.size() != 1 || hint_of(sum.column.extent) < fewest_columns ||
      !never_negative(2 - product(extents_of(sum.rows))))
    return stage;
  const Scalar element = unwidened(sum.a);
  if (element->op == Op::load && stride_of(element->indices[0], sum.depth[0])) return stage;
  std::vector<Var> axes = sum.batch;
  axes.insert(axes.end(), sum.rows.begin(), sum.rows.end());
  axes.push_back(sum.depth[0]);
  const Sym offset = flatten(as_indices(axes), extents_of(axes));
  const int buffer = builder.add_buffer(Storage::shared, product(extents_of(axes)), element->dtype);
  builder.add_loops({.axes = axes, .stores = {{buffer, {offset}, element}}},
                    int64_t{usual_block_threads} * gpu_lanes, false);
  stage.term = cast(load(buffer, element->dtype, {offset}), sum.a->dtype) * sum.b;
  return stage;
}

/// A window's results as one run, if they lie so and its vectors go along them. Blocks that are cut from that
/// keep all their threads busy, whatever the sides of the image are.
Stage with_one_axis(KernelBuilder& builder, Stage stage) {
  stage = builder.with_merged_axes(std::move(stage));
  if (stage.axes.empty() || stage.axes.back().extent % gpu_lanes != 0 || axis_across(stage, gpu_lanes))
    return stage;
  const Var all = builder.local(product(extents_of(stage.axes)));
  Stage flat = substitute(stage, pair_up(stage.axes, unflatten(all, extents_of(stage.axes))));
  flat.axes = {all};
  return stride_of(flat.stores[0].indices[0], all) == 1 ? flat : stage;
}

}  // namespace

void build(KernelBuilder& builder, const GpuLoopsSchedule& schedule) {
  for (const Stage& whole : builder.group.stages) {
    for (const Stage& component : components_of(whole)) {
      const Stage stage = builder.with_offsets(component);
      if (const std::optional<Contraction> sum = as_contraction(stage, builder.group.constants())) {
        builder.add_loops(with_plain_rows(builder, stage, *sum), schedule.grain, false);
      } else if (is_window(component)) {
        const int64_t terms = std::max<int64_t>(hint_of(terms_of(stage)), 1);
        builder.add_loops(with_one_axis(builder, builder.with_packed_weights(stage)),
                          terms * results_of_a_block(schedule.grain, terms), false);
      } else {
        builder.add_loops(with_unrolled_choice(builder.with_packed_weights(stage)), schedule.grain, false);
      }
    }
  }
}

/// Matmul and convolution on a GPU. The rows count as one axis and so does the depth, which makes a
/// convolution an implicit matmul. Where there are too few tiles to fill the device, blocks share the depth
/// out.
void build(KernelBuilder& builder, const GpuDirectSchedule& schedule) {
  const Stage whole = builder.with_offsets(builder.group.stages.at(0));
  const std::optional<Contraction> sum = as_contraction(whole, builder.group.constants());
  if (!sum) fail("the direct algorithm needs a contraction");
  const Tiling tiling = block_tiling(schedule, products_for(*sum));
  const BlockTile tile(tiling);
  Stage stage = whole;
  stage.term = sum->a * (sum->b_is_constant ? packed_weights(builder, *sum, tile.has_tensor_cores) : sum->b);

  const Var row = builder.local(product(extents_of(sum->rows)));
  const Var step = builder.local(product(extents_of(sum->depth)));
  const Blocks rows = builder.cut(row.extent, tile.rows, VarKind::work_item);
  const Blocks columns = builder.cut(sum->column.extent, tile.columns, VarKind::work_item);
  const int64_t share =
      round_up(ceil_div(hint_of(step.extent), std::max(schedule.depth_parts, 1)), tile.depth);
  const Blocks parts = builder.cut(step.extent, schedule.depth_parts > 1 ? share : 0, VarKind::work_item);
  std::optional<PartialSums> partial;
  if (parts.block.extent != 1) {
    partial = builder.partial_sums(whole, *sum, parts.block);
    stage.stores = {partial->store};
  }

  Substitution flat = pair_up(sum->rows, unflatten(row, extents_of(sum->rows)));
  for (const auto& pair : pair_up(sum->depth, unflatten(step, extents_of(sum->depth)))) flat.push_back(pair);
  stage = substitute(substitute(std::move(stage), flat),
                     {{row, rows.position}, {sum->column, columns.position}, {step, parts.position}});
  stage.axes = {rows.inner, columns.inner};
  stage.reduced = {parts.inner};
  stage.tiling = tiling;
  std::vector<Var> outer = sum->batch;
  outer.push_back(parts.block);
  builder.add(
      {.parallel = builder.work_item_axes(outer, rows, columns), .stages = {stage}, .threads = tile.threads});
  if (partial)
    builder.add_loops(partial->finish, int64_t{usual_block_threads} * gpu_lanes * hint_of(parts.block.extent),
                      false);
}

}  // namespace strop
