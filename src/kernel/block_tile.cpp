#include "kernel/block_tile.h"

#include <bit>
#include <utility>

#include "ir/bounds.h"

namespace strop {
namespace {

/// `count`, rounded up to an odd multiple of the side of a square.
int odd_squares(int count) { return (static_cast<int>(ceil_div(count, tensor_side)) | 1) * tensor_side; }

}  // namespace

BlockTile::BlockTile(const Tiling& tiling)
    : rows(tiling.threads_down * tiling.rows),
      columns(tiling.threads_across * tiling.vectors * gpu_lanes),
      depth(tiling.depth_block),
      groups(tiling.threads_deep),
      threads(tiling.threads_down * tiling.threads_across * groups),
      buffers(tiling.buffers),
      has_tensor_cores(tiling.products != GpuProducts::plain),
      element_bytes(tiling.products == GpuProducts::halves ? 2 : 4) {}

int BlockTile::pitch(int extent) const {
  return has_tensor_cores ? depth + widest_gpu_access / element_bytes
                          : static_cast<int>(round_up(extent, gpu_lanes)) + gpu_lanes;
}

int BlockTile::pitch_of_sums() const { return has_tensor_cores ? odd_squares(columns) : columns; }

int64_t BlockTile::shared_bytes() const {
  const int64_t sums = groups > 1 ? int64_t{groups} * rows * pitch_of_sums() * int64_t{sizeof(float)} : 0;
  return std::max(buffers * (elements(rows) + elements(columns)) * element_bytes, sums);
}

int64_t results_of_a_block(int64_t grain, int64_t terms) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(grain * 3 / 2 / terms, 1)));
}

GpuProducts products_for(const Contraction& sum) {
  const DType dtype = unwidened(sum.a)->dtype;
  if (is_half(dtype) && unwidened(sum.b)->dtype == dtype) return GpuProducts::halves;
  return sum.a->dtype == DType::float32 ? GpuProducts::split : GpuProducts::plain;
}

Tiling without_groups(Tiling tiling) {
  tiling.threads_across *= tiling.threads_deep;
  tiling.depth_block /= std::exchange(tiling.threads_deep, 1);
  return tiling;
}

Tiling block_tiling(const GpuTile& schedule, GpuProducts possible) {
  const int needed = possible == GpuProducts::halves ? tensor_cores_for_halves : tensor_cores_for_floats;
  return {.rows = schedule.thread_rows,
          .vectors = schedule.thread_vectors,
          .depth_block = schedule.depth_block,
          .threads_down = schedule.threads_down,
          .threads_across = schedule.threads_across,
          .threads_deep = schedule.threads_deep,
          .buffers = schedule.buffers,
          .products = schedule.tensor_cores >= needed ? possible : GpuProducts::plain};
}

}  // namespace strop
