#pragma once

#include "kernel/contraction.h"
#include "kernel/schedule.h"

// The tile of a Contract on a GPU, which its emitter follows and the cost model predicts.

namespace strop {

constexpr int warp_threads = 32;
/// The elements that a thread loads or stores at once.
constexpr int gpu_lanes = 4;
constexpr int widest_gpu_access = 16;  // bytes

/// For tensor cores, a warp's threads lie 8 down and 4 across, and multiply squares of 16 by 16.
constexpr int tensor_side = 16;
constexpr int warp_down = 8;
constexpr int warp_across = 4;

/// Values of GpuTile::tensor_cores.
constexpr int tensor_cores_for_halves = 1;
constexpr int tensor_cores_for_floats = 2;

/// The part of a result that one block computes, and the shared memory that its factors go through.
struct BlockTile {
  explicit BlockTile(const Tiling& tiling);

  /// In shared memory, the elements of one buffer of a factor that is `extent` rows or columns long.
  int64_t elements(int extent) const { return int64_t{has_tensor_cores ? extent : depth} * pitch(extent); }
  /// The elements from one step of the depth to the next, or for tensor cores from one row to the next. Its
  /// padding keeps threads to separate banks.
  int pitch(int extent) const;
  /// The same for rows of the groups' sums, which take the factors' place in the end.
  int pitch_of_sums() const;
  int64_t shared_bytes() const;

  int rows;
  int columns;
  int depth;
  int groups;  ///< of threads, that share the depth
  int threads;
  int buffers;
  bool has_tensor_cores;
  int element_bytes;
};

/// Of a window with these many terms: the power of two that is nearest to the `grain`.
int64_t results_of_a_block(int64_t grain, int64_t terms);

/// The most that tensor cores can do for these factors.
GpuProducts products_for(const Contraction& sum);

/// With the groups of threads side by side, and not sharing the depth. That suits attention's scores, which
/// are wide and shallow.
Tiling without_groups(Tiling tiling);

/// The tiling that a GPU's schedule describes. It has the `possible` products if the schedule allows them.
Tiling block_tiling(const GpuTile& schedule, GpuProducts possible);

}  // namespace strop
