#include "kernel/builder.h"

namespace strop {
namespace {

/// The stage's sum of products, if it is worth tiling and its right factor is the same for all rows.
std::optional<Contraction> tiled_part(const Stage& stage, const KernelBuilder& builder) {
  const std::vector<Buffer>& buffers = builder.result.buffers;
  std::optional<Contraction> sum = as_contraction(stage, std::vector<bool>(buffers.size()));
  if (!sum || sum->column != stage.axes[1] || !sum->batch.empty() || builder.schedule.tile_rows == 0)
    return std::nullopt;
  const auto is_per_row = [&](const Scalar& access) {
    return buffers[access->tensor].storage == Storage::scratch;
  };
  return std::ranges::any_of(loads_in(sum->right), is_per_row) ? std::nullopt : sum;
}

}  // namespace

/// Softmax, layer norm and attention: a few rows go through every stage while they are in the first cache,
/// and only the last stage writes to memory. Attention's keys and values are packed once for each task, and
/// its scores exist for `row_step` queries at a time, so its memory grows linearly with the length.
void build_rows(KernelBuilder& builder) {
  const Group& group = builder.group;
  std::vector<Var> outer = group.stages.back().axes;
  outer.pop_back();
  const Var row = outer.back();
  outer.pop_back();
  const Blocks tasks = builder.cut(row.extent, builder.schedule.row_block, VarKind::task);
  const Blocks steps = builder.cut(tasks.inner.extent, builder.schedule.row_step, VarKind::local);
  const Sym rows_at_once =
      builder.schedule.row_step > 0 ? min(builder.schedule.row_step, tasks.size) : tasks.size;

  const auto is_internal = [&](int tensor) {
    return group.tensors[tensor].role == GroupTensor::Role::internal;
  };
  for (int i = 0; i < length(group.tensors); ++i) {
    if (is_internal(i))
      builder.result.buffers[i] = {Storage::scratch, group.tensors[i].dtype,
                                   rows_at_once * group.tensors[i].shape.back()};
  }
  const auto offset = [&](int tensor, const std::vector<Sym>& indices) {
    if (!is_internal(tensor)) return offset_in(group.tensors[tensor], indices);
    return steps.inner * group.tensors[tensor].shape.back() + indices.back();
  };

  Kernel kernel{.parallel = outer, .serial = steps.block};
  kernel.parallel.push_back(tasks.block);
  const Sym position = tasks.size * tasks.block + steps.position;
  for (const Stage& whole : group.stages) {
    Stage stage = substitute(builder.with_offsets(whole, offset), {{row, position}});
    stage.axes = {steps.inner, whole.axes.back()};
    if (const std::optional<Contraction> sum = tiled_part(stage, builder)) {
      Tiling tiling = builder.tiling();
      const int64_t needed = ceil_div(range_of(sum->column.extent).max, builder.target.lanes);
      tiling.vectors = static_cast<int>(std::clamp<int64_t>(needed, 1, tiling.vectors));
      const Packing packing = builder.pack(*sum, tiling.vectors * builder.target.lanes, Storage::scratch);
      kernel.stages.insert(kernel.stages.begin() + kernel.hoisted++, packing.stage);
      stage.term = sum->left * packing.element;
      stage.reduced = sum->depth;
      stage.tiling = tiling;
    }
    kernel.stages.push_back(std::move(stage));
  }
  builder.add(std::move(kernel));
}

}  // namespace strop
