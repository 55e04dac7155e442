#include "base/error.h"
#include "kernel/block_product.h"
#include "kernel/pack_a.h"
#include "kernel/panels.h"
#include "kernel/ranges.h"
#include "kernel/tiles.h"

namespace strop {
namespace {

/// About how many weights a work item of the kernel for one row streams.
constexpr int64_t weights_of_a_work_item = 1 << 14;

/// With less padding, as around a 3×3 convolution of a large map, the test for it costs more than it saves.
constexpr double least_skipped_share = 0.08;

/// The share of the sum's terms that lie in the padding, by a fixed sample of them.
double padded_share(const Contraction& sum) {
  constexpr int samples = 256;
  const std::vector<Sym> conditions = conditions_of(sum.a, Op::add);
  int padded = 0;
  for (int64_t i = 0; i < samples && !conditions.empty() && sum.depth.size() > 1; ++i) {
    const auto value_of = [&](const Var& axis) {
      if (axis.kind == VarKind::size) return axis.hint;
      const Digest noise = digest_of({i, static_cast<int64_t>(axis.kind), axis.id});
      return static_cast<int64_t>(noise.low % std::max<int64_t>(hint_of(axis.extent), 1));
    };
    const auto fails = [&](const Sym& condition) { return evaluate(condition, value_of) < 0; };
    padded += std::ranges::any_of(conditions, fails) ? 1 : 0;
  }
  return static_cast<double>(padded) / samples;
}

/// One row uses each weight once, so all that counts is to stream the panels.
Kernel for_one_row(KernelBuilder& builder, Stage stage, const Contraction& sum,
                   const std::optional<BlockProduct>& fixed_point) {
  const int64_t width = builder.panel_width();
  const int64_t panel = std::max<int64_t>(width * hint_of(terms_of(stage)), 1);
  const Blocks columns =
      builder.cut(sum.column.extent, width * ceil_div(weights_of_a_work_item, panel), VarKind::work_item);
  Substitution axes = pair_up(sum.rows, Shape(sum.rows.size(), 0));
  axes.emplace_back(sum.column, columns.position);
  stage = substitute(std::move(stage), axes);
  stage.axes = {builder.local(1), columns.inner};
  // The processor's own prefetching keeps up with floats, but not with the shorter panels of narrow types.
  const int size = size_of(loads_in(sum.b).front()->dtype);
  const bool is_narrow = size < 4 || sum.multiplier.steps > 1 || sum.depth.size() > 1;
  stage.tiling = {.vectors = builder.blocking().tile_vectors,
                  .depth_block = longest_unblocked_sum,
                  .unroll = is_narrow ? 4 / size : 1,
                  .prefetch_weights = is_narrow,
                  .multiplier = sum.multiplier};
  Kernel kernel{.parallel = sum.batch, .stages = {std::move(stage)}, .runs = is_one_row(sum.rows)};
  kernel.parallel.push_back(columns.block);
  if (fixed_point) fixed_point->complete(kernel, axes, 1);
  return kernel;
}

/// Split K: leaves the stage one of `count` equal parts of its sum, for a new axis of `outer`, and returns
/// the stage that adds them up. Nothing if no axis of the sum divides so.
std::optional<Stage> split_sum(KernelBuilder& builder, Stage& stage, const Contraction& sum, int count,
                               std::vector<Var>& outer) {
  // Only the outermost axis keeps each part of a panel in one piece.
  if (sum.depth.empty() || !sum.depth[0].extent.is_constant() || sum.depth[0].extent % count != 0)
    return std::nullopt;
  const Blocks parts =
      builder.cut(sum.depth[0].extent, sum.depth[0].extent.constant() / count, VarKind::work_item);
  const PartialSums partial =
      builder.partial_sums(builder.with_offsets(builder.group.stages[0]), sum, parts.block);
  stage.term = substitute(stage.term, {{sum.depth[0], parts.position}});
  stage.reduced[0] = parts.inner;
  stage.stores = {partial.store};
  outer.push_back(parts.block);
  return partial.finish;
}

}  // namespace

/// Matmul and convolution: a packing Map, then a Contract with its epilogue. All row axes count as one, so a
/// tile's rows may lie in different lines of an image, or different images.
void build(KernelBuilder& builder, const DirectSchedule& schedule) {
  Stage stage = builder.with_offsets(builder.group.stages.at(0));
  std::optional<Contraction> given = as_contraction(stage, builder.group.constants());
  if (!given) fail("the direct algorithm needs a contraction");
  given->a = packed_a(builder, *given);
  const Shape row_extents = extents_of(given->rows);
  const Var row = builder.local(product(row_extents));
  const Blocks rows = builder.cut(row.extent, schedule.row_block, VarKind::work_item);
  const Blocks columns = builder.cut(
      given->column.extent, int64_t{schedule.panel_block} * builder.panel_width(), VarKind::work_item);
  const Sym is_single = given->b_is_constant && given->depth.size() == 1 ? is_one_row(given->rows) : 0;

  std::optional<BlockProduct> fixed_point;
  if (schedule.fixed_point != 0 && as_fixed_point(*given, builder.group.int16_block)) {
    const int64_t terms = hint_of(terms_of(stage));
    const bool has_own_rows = row.extent.is_constant() &&
                              converts_own_rows(terms / given->depth.back().extent.constant(),
                                                row.extent.constant() * terms, hint_of(columns.block.extent));
    fixed_point.emplace(builder, *given, has_own_rows ? &rows : nullptr);
  }
  const Contraction sum = fixed_point ? fixed_point->integers : with_panels(builder, *given);
  stage.term = sum.a * sum.b;
  stage.reduced = sum.depth;
  stage.of_block = sum.of_block;
  stage.saturates = sum.saturates;
  if (is_single != 0) builder.add(for_one_row(builder, stage, sum, fixed_point));
  const bool skips_padding = padded_share(sum) >= least_skipped_share;
  std::vector<Var> outer = sum.batch;
  std::optional<Stage> finish;
  if (schedule.depth_parts > 1 && !fixed_point && is_single == 0)
    finish = split_sum(builder, stage, sum, schedule.depth_parts, outer);
  stage = substitute(std::move(stage), pair_up(sum.rows, unflatten(row, row_extents)));
  stage = substitute(std::move(stage), {{row, rows.position}, {sum.column, columns.position}});
  stage.axes = {rows.inner, columns.inner};
  stage.tiling = builder.tiling(sum.multiplier);
  stage.tiling->prefetch_results = schedule.prefetch_results != 0;
  stage.tiling->skips_padding = skips_padding;
  if (sum.of_block && stage.tiling->depth_block != 0) {  // a block of integers must not be cut
    const auto block =
        static_cast<int>(product(extents_of({sum.depth.begin() + 1, sum.depth.end()})).constant());
    stage.tiling->depth_block = std::max(stage.tiling->depth_block, block);
  }
  Kernel kernel{.parallel = builder.work_item_axes(outer, rows, columns), .stages = {stage}};
  // A grouped convolution's threads keep to their bands of the image, as they do in the layers around it.
  if (sum.b_is_constant && !sum.batch.empty() && sum.depth.size() > 1) {
    std::erase(kernel.parallel, rows.block);
    kernel.parallel.insert(kernel.parallel.begin(), rows.block);
  }
  kernel.runs = 1 - is_single;
  if (fixed_point) {
    Substitution point = pair_up(sum.rows, unflatten(rows.position, row_extents));
    point.emplace_back(sum.column, columns.position);
    fixed_point->complete(kernel, point, rows.size);
  }
  builder.add(std::move(kernel));
  if (finish) builder.add_loops(*finish, default_grain, false);
}

}  // namespace strop
