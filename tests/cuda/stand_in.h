#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "services.h"

// A stand-in for NVIDIA's driver and NVRTC, for tests alone. It is compiled against their own headers,
// refuses what their documentation forbids, and runs each kernel's CUDA C on the processor.
//
// Variables reach the tuning worker too. STAND_IN_DRIVER_VERSION is as 12080. STAND_IN_EXCLUSIVE_TO is the
// one process that may open a device. If the file STAND_IN_FAULT_ONCE exists, a worker's third graph removes
// it and touches a bad address.

namespace stand_in {

/// What its NVRTC gives as a cubin. A shared object follows.
struct Image {
  std::array<char, 8> magic{"standin"};
  int architecture = 0;
  int most_threads = 0;
  int pointers = 0;  ///< the kernel's first arguments
  int arguments = 0;
  bool awaits_earlier_kernels = false;
  int64_t bytes = 0;
};

struct Kernel {
  Image image;
  void (*entry)(const int64_t* arguments) = nullptr;
};

Services& services();

/// False if its threads did not all reach the same barriers, or wrote past their shared memory.
bool run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
              const std::vector<int64_t>& arguments);

/// Tests find this under the name `stand_in_state`.
struct State {
  int64_t launches = 0;  ///< outside graphs
  int64_t graph_launches = 0;
  int64_t waits = 0;  ///< calls that may wait for the device
  int64_t allocated_bytes = 0;
  int64_t uploaded_bytes = 0;
  int64_t last_stream = 0;
  /// If it is set, work is done at once and any address counts as the device's, so a host's tensors can stand
  /// in.
  int64_t is_lenient = 0;
  int64_t refuses_graphs = 0;
};

}  // namespace stand_in
