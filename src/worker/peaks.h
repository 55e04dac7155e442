#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/threads.h"

namespace strop {

/// The most that this machine does now, on some number of threads.
struct Peaks {
  struct Level {
    std::string name;
    int64_t bytes = 0;     ///< that it holds for these threads
    double bandwidth = 0;  ///< bytes a second, reading or copying, whichever is more
  };
  double flops = 0;           ///< in float32; 0 if the processor has no fused multiply-add
  std::vector<Level> levels;  ///< L2, L3 and memory
};

/// Takes about a quarter of a second.
Peaks measure_peaks(int threads, Team team);

}  // namespace strop
