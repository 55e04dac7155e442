#include "base/error.h"
#include "kernel/access.h"
#include "kernel/pack_a.h"
#include "kernel/tiles.h"

namespace strop {
namespace {

/// One block of a sum's axes, in variables of its own.
struct DepthSlice {
  DepthSlice(KernelBuilder& builder, const std::vector<Var>& depth, const DepthSplit& split,
             const Sym& number)
      : most(largest_block(split)) {
    const DepthBlock block = block_of(split, number);
    for (size_t i = 0; i < depth.size(); ++i) {
      const Var& axis = axes.emplace_back(builder.local(block.extents[i]));
      values.emplace_back(depth[i], axis.extent == 1 ? block.starts[i] : block.starts[i] + axis);
    }
  }

  Sym position() const {
    std::vector<Sym> indices;
    for (const Var& axis : axes) indices.push_back(axis.extent == 1 ? Sym(0) : Sym(axis));
    return flatten(indices, most);
  }

  Shape most;  // the extents that no block exceeds
  std::vector<Var> axes;
  Substitution values;  // of the sum's axes, in terms of these
};

/// Packs a work item's columns of one stretch into scratch. The stage reads along the factor's memory,
/// whichever way that runs.
Packing own_panels(KernelBuilder& builder, const Contraction& sum, const Blocks& columns,
                   const DepthSlice& stretch) {
  const int width = builder.panel_width();
  const Var panel = builder.local(ceil_div(columns.inner.extent, width));
  const Var within = builder.local(width);
  const auto offset = [&](const Sym& column) {
    return (column / width * product(stretch.most) + stretch.position()) * width + column % width;
  };
  const int buffer = builder.add_buffer(
      Storage::scratch, ceil_div(columns.size, width) * width * product(stretch.most), sum.b->dtype);
  const Sym column = Sym(panel) * width + within;
  const Scalar value = substitute(padded_b(sum, columns.size * columns.block + column), stretch.values);
  const bool by_columns = std::ranges::all_of(loads_in(sum.b), [&](const Scalar& access) {
    return typical_stride(access->indices[0], sum.column) <= 1;
  });
  std::vector<Var> axes = stretch.axes;
  axes.insert(by_columns ? axes.end() : axes.begin(), panel);
  axes.push_back(within);
  return {{.axes = axes, .stores = {{buffer, {offset(column)}, value}}},
          cast(load(buffer, value->dtype, {offset(columns.inner)}), sum.a->dtype)};
}

}  // namespace

/// For a B operand that is new on each call, as weights and gradients are in training. A work item packs a
/// few panels into its L2 and streams all its rows past them, so no panel goes to memory.
///
/// A long sum goes block by block, and work items may share its blocks out, as a weight gradient needs, whose
/// result is small. Then the sums are kept in memory, and one more kernel has the epilogue. That kernel also
/// turns a result whose columns lie far apart.
void build(KernelBuilder& builder, const StreamedSchedule& schedule) {
  const Stage whole = builder.with_offsets(builder.group.stages.at(0));
  const std::optional<Contraction> sum = as_contraction(whole, builder.group.constants());
  if (!sum || !may_stream(*sum)) fail("the streamed algorithm needs a contraction of two changing factors");
  const Scalar left = packed_a(builder, *sum);

  const Shape row_extents = extents_of(sum->rows);
  const Var row = builder.local(product(row_extents));
  const Blocks rows = builder.cut(row.extent, schedule.row_block, VarKind::work_item);
  const Blocks columns = builder.cut(
      sum->column.extent, int64_t{schedule.panel_block} * builder.panel_width(), VarKind::work_item);
  const DepthSplit split = split_depth(sum->depth, schedule.depth_block);
  const Blocks parts = builder.cut(
      split.count, schedule.depth_parts > 1 ? ceil_div(hint_of(split.count), schedule.depth_parts) : 0,
      VarKind::work_item);
  const DepthSlice stretch(builder, sum->depth, split, parts.position);
  const Packing packing = own_panels(builder, *sum, columns, stretch);

  Stage stage = whole;
  stage.term = substitute(left, stretch.values) * packing.element;
  stage.reduced = long_axes(stretch.axes);
  std::optional<Stage> finish;
  if (split.count != 1 || typical_stride(whole.stores[0].indices[0], sum->column) > 1) {
    const PartialSums sums = builder.partial_sums(whole, *sum, parts.block);
    Store& store = stage.stores[0] = sums.store;
    const DType dtype = store.value->dtype;
    store.value = store.value +
                  when({Sym(parts.inner) - 1}, load(store.buffer, dtype, store.indices), literal(dtype, 0.0));
    finish = sums.finish;
  }
  stage = substitute(std::move(stage), pair_up(sum->rows, unflatten(row, row_extents)));
  stage = substitute(std::move(stage), {{row, rows.position}, {sum->column, columns.position}});
  stage.axes = {rows.inner, columns.inner};
  stage.tiling = builder.tiling(sum->multiplier);
  stage.tiling->depth_block = 0;
  stage.tiling->prefetch_results = schedule.prefetch_results != 0;
  stage.tiling->streams_rows = true;

  std::vector<Var> outer = sum->batch;
  outer.push_back(parts.block);
  Kernel kernel{.parallel = builder.work_item_axes(outer, rows, columns), .stages = {packing.stage, stage}};
  put_in_loop(kernel.stages, parts.inner);
  builder.add(std::move(kernel));
  if (finish) builder.add_loops(*finish, default_grain, false);
}

}  // namespace strop
