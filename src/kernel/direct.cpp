#include "base/error.h"
#include "kernel/builder.h"

namespace strop {

/// Matmul and convolution: a packing Map, then a Contract with its epilogue. All row axes count as one, so a
/// tile's rows may lie in different lines of an image, or different images.
void build_direct(KernelBuilder& builder) {
  Stage stage = builder.with_offsets(builder.group.stages.at(0));
  const std::optional<Contraction> sum = as_contraction(stage, builder.group.known());
  if (!sum) fail("the direct algorithm needs a contraction");

  const int width = builder.panel_width();
  const Packing packing = builder.pack(*sum, width, sum->right_is_known ? Storage::packed : Storage::shared);
  builder.add_loops(packing.stage, default_task_elements, sum->right_is_known);

  const Shape row_extents = extents_of(sum->rows);
  const Var row = builder.local(product(row_extents));
  const Blocks rows = builder.cut(row.extent, builder.schedule.row_block, VarKind::task);
  const Blocks columns =
      builder.cut(sum->column.extent, int64_t{builder.schedule.panel_block} * width, VarKind::task);

  stage.term = sum->left * packing.element;
  stage = substitute(std::move(stage), pair_up(sum->rows, unflatten(row, row_extents)));
  stage = substitute(std::move(stage), {{row, rows.position}, {sum->column, columns.position}});
  stage.axes = {rows.inner, columns.inner};
  stage.reduced = sum->depth;
  stage.tiling = builder.tiling();
  builder.add({.parallel = builder.task_axes(sum->batch, rows, columns), .stages = {stage}});
}

}  // namespace strop
