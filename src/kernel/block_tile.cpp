#include "kernel/block_tile.h"

#include "ir/bounds.h"

namespace strop {

BlockTile::BlockTile(const Tiling& tiling)
    : rows(tiling.threads_down * tiling.rows),
      columns(tiling.threads_across * tiling.vectors * gpu_lanes),
      depth(tiling.depth_block),
      threads(tiling.threads_down * tiling.threads_across),
      buffers(tiling.prefetch_weights ? 2 : 1),
      has_tensor_cores(tiling.has_tensor_cores) {}

int BlockTile::pitch(int extent) const {
  if (has_tensor_cores) return depth / tensor_side % 2 == 0 ? depth + tensor_side : depth;
  return static_cast<int>(round_up(extent, gpu_lanes)) + gpu_lanes;
}

Tiling block_tiling(const Schedule& schedule, bool has_halves) {
  return {.rows = schedule.tile_rows,
          .vectors = schedule.tile_vectors,
          .depth_block = schedule.depth_block,
          .prefetch_weights = schedule.prefetch_weights != 0,
          .threads_down = schedule.row_block / schedule.tile_rows,
          .threads_across = schedule.panel_block,
          .has_tensor_cores = schedule.tensor_cores != 0 && has_halves};
}

bool has_half_factors(const Contraction& sum) {
  const DType dtype = unwidened(sum.left)->dtype;
  return is_half(dtype) && unwidened(sum.right)->dtype == dtype;
}

}  // namespace strop
