#include "kernel/block_tile.h"
#include "kernel/builder.h"

namespace strop {
namespace {

/// The stage's sum of products, if it is worth tiling and its right factor is the same for all rows.
std::optional<Contraction> tiled_part(const Stage& stage, const KernelBuilder& builder) {
  const std::vector<Buffer>& buffers = builder.result.buffers;
  std::optional<Contraction> sum = as_contraction(stage, std::vector<bool>(buffers.size()));
  if (!sum || sum->column != stage.axes[1] || !sum->batch.empty() || builder.schedule.tile_rows == 0 ||
      (sum->multiplier.steps > 1 && !builder.target.gpu))
    return std::nullopt;
  const auto is_per_row = [&](const Scalar& access) {
    return buffers[access->tensor].storage == Storage::scratch;
  };
  return std::ranges::any_of(loads_in(sum->right), is_per_row) ? std::nullopt : sum;
}

bool is_internal(const GroupTensor& tensor) { return tensor.role == GroupTensor::Role::internal; }

/// The stage for the rows of one step, of which `inner` counts those that are at `position` among all.
Stage for_step(const KernelBuilder& builder, const Stage& whole, const Var& inner, const Sym& position) {
  const auto offset = [&](int number, const std::vector<Sym>& indices) {
    const GroupTensor& tensor = builder.group.tensors[number];
    return is_internal(tensor) ? inner * tensor.shape.back() + indices.back() : offset_in(tensor, indices);
  };
  const Var row = builder.group.stages.back().axes.end()[-2];
  Stage stage = substitute(builder.with_offsets(whole, offset), {{row, position}});
  stage.axes = {inner, whole.axes.back()};
  return stage;
}

}  // namespace

/// Softmax, layer norm and attention: a few rows go through every stage while they are in the first cache,
/// and only the last stage writes to memory. Attention's keys and values are packed once for each task, and
/// its scores exist for `row_step` queries at a time, so its memory grows linearly with the length. A single
/// query reads them where they are.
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
  for (int i = 0; i < length(group.tensors); ++i) {
    if (is_internal(group.tensors[i]))
      builder.result.buffers[i] = {Storage::scratch, group.tensors[i].dtype,
                                   rows_at_once * group.tensors[i].shape.back()};
  }

  Kernel kernel{.parallel = outer, .serial = steps.block};
  kernel.parallel.push_back(tasks.block);
  for (const Stage& whole : group.stages) {
    Stage stage = for_step(builder, whole, steps.inner, tasks.size * tasks.block + steps.position);
    const std::optional<Contraction> sum = tiled_part(stage, builder);
    if (sum && builder.target.gpu) {  // whose tiles go through shared memory, and need no packing
      stage.term = sum->left * sum->right;
      stage.tiling = block_tiling(builder.schedule, products_for(*sum));
      kernel.threads = BlockTile(*stage.tiling).threads;
    } else if (sum) {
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
  Kernel single{.parallel = outer};
  single.runs = kernel.hoisted > 0 ? is_one_row({row}) : Sym(0);
  kernel.runs = 1 - single.runs;
  builder.add(std::move(kernel));
  if (single.runs == 0) return;
  for (const Stage& whole : group.stages) {
    const Var only = builder.local(1);
    single.stages.push_back(substitute(for_step(builder, whole, only, 0), {{only, 0}}));
  }
  builder.add(std::move(single));
}

}  // namespace strop
