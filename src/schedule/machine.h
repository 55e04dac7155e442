#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

// The processor, as the analytic models see it.

namespace strop {

// One core's limits, from a read benchmark on Zen 5 with two cores busy. They stand for every
// processor; tuning makes up for the difference.
constexpr double multiplies_per_cycle = 2;
constexpr double loads_per_cycle = 2;
constexpr double multiply_latency = 4;
constexpr double l2_bytes_per_cycle = 42;
constexpr double l3_bytes_per_cycle = 20;
constexpr double memory_bytes_per_cycle = 6;

// Estimates. With them, tuning finds only a few percent in ResNets and BERT.
constexpr double exposed_l2 = 0.08;  // the share of a transfer's time that arithmetic does not hide
constexpr double exposed_l3 = 0.4;
constexpr double exposed_memory = 0.25;
constexpr double exposed_loads = 0.1;    // the same for a tile's loads from L1
constexpr double unpacking_share = 0.5;  // of a multiply, for each operation that widens a weight
constexpr double cycles_per_tile = 20;
constexpr double cycles_per_work_item = 100;
constexpr double cycles_per_kernel = 1100;
constexpr double cycles_per_doubling = 400;  // of the threads that share one
constexpr double last_work_item_share =
    0.04;  // threads differ in speed, and a work item under way cannot be shared
constexpr double transform_cycles = 2.5;  // for each vector of a transformed Winograd tile

inline double real(int64_t count) { return static_cast<double>(count); }

/// Many threads each get less: on Emerald Rapids, 16 have about half of what 4 have.
inline double memory_bytes_of_a_thread(int threads) {
  constexpr double unhindered = 4;
  return memory_bytes_per_cycle * std::min(std::sqrt(unhindered / threads), 1.0);
}

/// What it costs that these many work items go to several threads, which must learn of each other's progress.
inline double sharing_cycles(double work_items, int threads) {
  return cycles_per_doubling * std::log2(std::clamp<double>(work_items, 1, threads));
}

/// Of one more kernel, which all threads share.
inline double barrier_cycles(int threads) { return cycles_per_kernel + sharing_cycles(threads, threads); }

}  // namespace strop
