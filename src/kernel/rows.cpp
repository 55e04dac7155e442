#include "kernel/block_tile.h"
#include "kernel/builder.h"
#include "kernel/in_place_panels.h"
#include "kernel/int16_scores.h"
#include "kernel/masked_keys.h"
#include "kernel/one_query.h"

// Softmax, layer norm and attention: a few rows go through every stage while they are in L1, and
// only the last stage writes to memory. Attention's scores exist for one step's queries at a time, so its
// memory grows linearly with the length.

namespace strop {
namespace {

/// Rows that are a multiple of this many bytes apart would share a few sets of L1.
constexpr int64_t conflicting_bytes = 1024;
constexpr int64_t row_padding = 16;

bool is_internal(const GroupTensor& tensor) { return tensor.role == GroupTensor::Role::internal; }

RowLoops loops_of(KernelBuilder& builder, int row_block, int row_step) {
  const std::vector<Var>& axes = builder.group.stages.back().axes;
  const Blocks work_items = builder.cut(axes.end()[-2].extent, row_block, VarKind::work_item);
  return {{axes.begin(), axes.end() - 2},
          axes.end()[-2],
          work_items,
          builder.cut(work_items.inner.extent, row_step, VarKind::local)};
}

/// The loops of a group of rows, with its intermediate results in scratch.
class Rows {
 public:
  Rows(KernelBuilder& builder, int row_block, int row_step)
      : loops(loops_of(builder, row_block, row_step)),
        most_at_once(row_step > 0 ? min(row_step, loops.work_items.size) : loops.work_items.size),
        builder_(builder) {
    for (int i = 0; const GroupTensor& tensor : builder.group.tensors) {
      if (is_internal(tensor))
        builder.result.buffers[i] = {Storage::scratch, tensor.dtype, most_at_once * pitch(tensor)};
      ++i;
    }
  }

  /// The group's stages, for the rows of one step.
  Kernel kernel() const {
    Kernel kernel{.parallel = loops.outer};
    kernel.parallel.push_back(loops.work_items.block);
    for (const Stage& whole : builder_.group.stages)
      kernel.stages.push_back(for_rows(whole, loops.steps.inner, loops.position()));
    put_in_loop(kernel.stages, loops.steps.block);
    return kernel;
  }

  /// The same for a single row, which reads its matrices where they are.
  Kernel kernel_for_one_row() const {
    Kernel kernel{.parallel = loops.outer};
    for (const Stage& whole : builder_.group.stages) {
      const Var only = builder_.local(1);
      kernel.stages.push_back(substitute(for_rows(whole, only, 0), {{only, 0}}));
    }
    return kernel;
  }

  /// The stage's sum of products, if its B operand is the same for all rows.
  std::optional<Contraction> tiled_part(const Stage& stage) const {
    const std::vector<Buffer>& buffers = builder_.result.buffers;
    std::optional<Contraction> sum = as_contraction(stage, std::vector<bool>(buffers.size()));
    if (!sum || sum->column != stage.axes[1] || !sum->batch.empty()) return std::nullopt;
    const auto is_per_row = [&](const Scalar& access) {
      return buffers[access->tensor].storage == Storage::scratch;
    };
    return std::ranges::any_of(loads_in(sum->b), is_per_row) ? std::nullopt : sum;
  }

  const RowLoops loops;
  const Sym most_at_once;  ///< rows in a step

 private:
  Sym pitch(const GroupTensor& tensor) const {
    const Sym& width = tensor.shape.back();
    const bool may_conflict = !width.is_constant() || width * size_of(tensor.dtype) % conflicting_bytes == 0;
    if (builder_.target.gpu) return width == 1 ? width : ceil_div(width, gpu_lanes) * gpu_lanes;
    if (!may_conflict) return width;
    return (width / (2 * row_padding) * 2 + 3) * row_padding;  // an odd number of lines
  }

  /// The stage for some rows, of which `inner` counts those that are at `position` among all.
  Stage for_rows(const Stage& whole, const Var& inner, const Sym& position) const {
    const auto offset = [&](int number, const std::vector<Sym>& indices) {
      const GroupTensor& tensor = builder_.group.tensors[number];
      return is_internal(tensor) ? inner * pitch(tensor) + indices.back() : offset_in(tensor, indices);
    };
    Stage stage = substitute(builder_.with_offsets(whole, offset), {{loops.row, position}});
    stage.axes = {inner, whole.axes.back()};
    return stage;
  }

  KernelBuilder& builder_;
};

}  // namespace

/// Attention's keys and values are packed once for each work item, unless they lie in panels already.
void build(KernelBuilder& builder, const RowsSchedule& schedule) {
  const Rows rows(builder, schedule.row_block, schedule.row_step);
  if (rows.loops.row.extent == 1 && add_kernels_for_one_query(builder, 1)) return;
  Kernel kernel = rows.kernel();
  bool is_wide = false;
  std::vector<PackedMatrix> matrices;
  std::optional<Int16Scores> scores;
  for (int i = 0; i < length(kernel.stages) && schedule.tile_rows != 0; ++i) {
    Stage& stage = kernel.stages[i];
    std::optional<Contraction> sum = rows.tiled_part(stage);
    if (!sum || sum->multiplier.steps > 1) continue;
    const int64_t needed = ceil_div(range_of(sum->column.extent).max, builder.target.lanes);
    const auto vectors = static_cast<int>(std::clamp<int64_t>(needed, 1, schedule.tile_vectors));
    const int width = vectors * builder.target.lanes;
    is_wide = is_wide || sum->multiplier.is_wide();
    matrices.push_back({std::nullopt, i});
    if (!lies_in_panels(builder.group, builder.group.stages[i], width)) {
      if (schedule.fixed_point != 0 && matrices.size() == 1 && suits_int16_scores(*sum))
        scores.emplace(builder, stage, *sum, width, rows.most_at_once);
      const Packing packing = builder.pack(*sum, width, Storage::scratch);
      matrices.back().packing = packing.stage;
      stage.term = sum->a * packing.element;
    }
    stage.reduced = sum->depth;
    stage.of_block = sum->of_block;
    stage.tiling = {.rows = schedule.tile_rows,
                    .vectors = vectors,
                    .unroll = std::max(schedule.unroll, 1),
                    .multiplier = sum->multiplier};
  }
  const Sym is_single = matrices.empty() ? Sym(0) : is_one_row({rows.loops.row});
  kernel.runs = 1 - is_single;
  std::vector<Stage> ahead =
      is_wide ? std::vector<Stage>() : skip_masked_keys(builder, rows.loops, kernel, matrices);
  for (const PackedMatrix& matrix : matrices) {
    if (matrix.packing) ahead.push_back(*matrix.packing);
  }
  kernel.stages.insert(kernel.stages.begin(), ahead.begin(), ahead.end());
  if (scores) scores->complete(kernel);
  builder.add(std::move(kernel));
  if (is_single == 0 || add_kernels_for_one_query(builder, is_single)) return;
  Kernel single = rows.kernel_for_one_row();
  single.runs = is_single;
  builder.add(std::move(single));
}

void build(KernelBuilder& builder, const GpuRowsSchedule& schedule) {
  Kernel kernel = Rows(builder, schedule.row_block, schedule.row_block).kernel();
  kernel.threads = schedule.block_threads;
  builder.add(std::move(kernel));
}

/// Its tiles go through shared memory, and need no packing.
void build(KernelBuilder& builder, const GpuAttentionSchedule& schedule) {
  const int block_rows = schedule.thread_rows * schedule.threads_down;
  const Rows rows(builder, block_rows, block_rows);
  Kernel kernel = rows.kernel();
  for (Stage& stage : kernel.stages) {
    const std::optional<Contraction> sum = rows.tiled_part(stage);
    if (!sum) continue;
    stage.term = sum->a * sum->b;
    stage.tiling = block_tiling(schedule, products_for(*sum));
    if (&stage != &kernel.stages.back()) stage.tiling = without_groups(*stage.tiling);
    kernel.threads = BlockTile(*stage.tiling).threads;
  }
  builder.add(std::move(kernel));
}

}  // namespace strop
