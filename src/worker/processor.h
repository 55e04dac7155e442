#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/threads.h"

namespace strop::worker {

/// The FLOP/s that these threads reach in a loop of nothing but fused multiply-adds. 0 on x86 below AVX2.
double peak_flops(int lanes, int threads, Team team = Team::own);

/// The most bytes a second that they move in a buffer of this size, each reading or copying its own part.
double peak_bandwidth(int64_t bytes, int lanes, int threads, Team team);

/// What to do to the caches before a run. Each thread does its share, as the kernel before would have.
struct CacheSetup {
  std::vector<std::span<std::byte>> flushed;    ///< out of all caches
  std::span<const std::byte> eviction_buffer;   ///< read, to evict all else from each core's L1 and L2
  std::vector<std::span<std::byte>> rewritten;  ///< with the values that they have
};

/// Does that, and leaves the threads awake.
void set_up_caches(const CacheSetup& setup, int threads);

}  // namespace strop::worker
