#pragma once

#include "kernel/contraction.h"
#include "kernel/schedule.h"

// The tile of a Contract on a GPU, which its emitter follows and the cost model predicts.

namespace strop {

constexpr int warp_threads = 32;
/// Of a thread's loads and stores.
constexpr int gpu_lanes = 4;

/// A warp's threads lie 8 down and 4 across, and multiply squares with this side.
constexpr int tensor_side = 16;
constexpr int warp_down = 8;
constexpr int warp_across = 4;

struct BlockTile {
  explicit BlockTile(const Tiling& tiling);

  /// In shared memory, the elements of one buffer of a factor that is `extent` rows or columns long.
  int64_t elements(int extent) const {
    return has_tensor_cores ? int64_t{extent} * pitch(extent) : int64_t{depth} * pitch(extent);
  }
  /// Between steps of the depth, or for tensor cores between rows. Its padding keeps threads to separate
  /// banks.
  int pitch(int extent) const;
  int64_t shared_bytes() const {
    return buffers * (elements(rows) + elements(columns)) * (has_tensor_cores ? 2 : 4);
  }

  int rows;
  int columns;
  int depth;
  int threads;
  int buffers;
  bool has_tensor_cores;
};

/// `has_halves` says whether the factors suit tensor cores.
Tiling block_tiling(const Schedule& schedule, bool has_halves);

/// Whether both factors are float16, or both bfloat16, before they are widened.
bool has_half_factors(const Contraction& sum);

}  // namespace strop
