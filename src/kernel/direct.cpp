#include "base/error.h"
#include "kernel/fixed_point.h"
#include "kernel/left_copy.h"
#include "kernel/panels.h"
#include "kernel/tiles.h"

namespace strop {
namespace {

/// About how many weights a task of the kernel for one row streams.
constexpr int64_t weights_of_a_task = 1 << 14;

/// One row uses each weight once, so all that counts is to stream the panels.
Kernel for_one_row(KernelBuilder& builder, Stage stage, const Contraction& sum,
                   const std::optional<FixedPointSum>& fixed_point) {
  const int64_t width = builder.panel_width();
  const int64_t panel = std::max<int64_t>(width * hint_of(terms_of(stage)), 1);
  const Blocks columns =
      builder.cut(sum.column.extent, width * ceil_div(weights_of_a_task, panel), VarKind::task);
  Substitution axes = pair_up(sum.rows, Shape(sum.rows.size(), 0));
  axes.emplace_back(sum.column, columns.position);
  stage = substitute(std::move(stage), axes);
  stage.axes = {builder.local(1), columns.inner};
  // The processor's own prefetching keeps up with floats, but not with the shorter panels of narrow types.
  const int size = size_of(loads_in(sum.right).front()->dtype);
  const bool is_narrow = size < 4 || sum.multiplier.steps > 1 || sum.depth.size() > 1;
  stage.tiling = {.vectors = builder.schedule.tile_vectors,
                  .depth_block = longest_unblocked_sum,
                  .unroll = is_narrow ? 4 / size : 1,
                  .prefetch_weights = is_narrow,
                  .multiplier = sum.multiplier};
  Kernel kernel{.parallel = sum.batch, .stages = {std::move(stage)}, .runs = is_one_row(sum.rows)};
  kernel.parallel.push_back(columns.block);
  if (fixed_point) guard_fixed_point(builder, *fixed_point, axes, 1, kernel);
  return kernel;
}

}  // namespace

/// Matmul and convolution: a packing Map, then a Contract with its epilogue. All row axes count as one, so a
/// tile's rows may lie in different lines of an image, or different images.
void build_direct(KernelBuilder& builder) {
  Stage stage = builder.with_offsets(builder.group.stages.at(0));
  std::optional<Contraction> given = as_contraction(stage, builder.group.known());
  if (!given) fail("the direct algorithm needs a contraction");
  given->left = left_along_the_sum(builder, *given);
  std::optional<FixedPointSum> fixed_point;
  if (builder.schedule.fixed_point != 0 && as_fixed_point(*given))
    fixed_point = in_fixed_point(builder, *given);
  const Contraction sum = fixed_point ? fixed_point->integers : with_panels(builder, *given);
  const int width = builder.panel_width();

  const Shape row_extents = extents_of(sum.rows);
  const Var row = builder.local(product(row_extents));
  const Blocks rows = builder.cut(row.extent, builder.schedule.row_block, VarKind::task);
  const Blocks columns =
      builder.cut(sum.column.extent, int64_t{builder.schedule.panel_block} * width, VarKind::task);

  stage.term = sum.left * sum.right;
  stage.reduced = sum.depth;
  stage.of_block = sum.of_block;
  const Sym is_single = sum.right_is_known && given->depth.size() == 1 ? is_one_row(sum.rows) : 0;
  if (is_single != 0) builder.add(for_one_row(builder, stage, sum, fixed_point));
  stage = substitute(std::move(stage), pair_up(sum.rows, unflatten(row, row_extents)));
  stage = substitute(std::move(stage), {{row, rows.position}, {sum.column, columns.position}});
  stage.axes = {rows.inner, columns.inner};
  stage.tiling = builder.tiling(sum.multiplier);
  if (sum.of_block && stage.tiling->depth_block != 0) {  // a block of integers must not be cut
    const auto block =
        static_cast<int>(product(extents_of({sum.depth.begin() + 1, sum.depth.end()})).constant());
    stage.tiling->depth_block = std::max(stage.tiling->depth_block, block);
  }
  Kernel kernel{.parallel = builder.task_axes(sum.batch, rows, columns), .stages = {stage}};
  kernel.runs = 1 - is_single;
  if (fixed_point) {
    Substitution point = pair_up(sum.rows, unflatten(rows.position, row_extents));
    point.emplace_back(sum.column, columns.position);
    guard_fixed_point(builder, *fixed_point, point, rows.size, kernel);
  }
  builder.add(std::move(kernel));
}

}  // namespace strop
