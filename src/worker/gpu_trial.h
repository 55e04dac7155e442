#pragma once

#include <set>

#include "runtime/gpu_executor.h"

namespace strop::worker {

/// A variant's kernels on a device, with copies of its operands.
class GpuTrial {
 public:
  /// Runs take turns among several copies of the `cold` operands, so that no cache keeps those.
  GpuTrial(const Phase& phase, Device& device, std::span<const int64_t> sizes,
           const std::vector<std::span<std::byte>>& operands, const std::set<int>& cold);

  /// Runs it once, and copies one operand back.
  void fetch(int operand, std::span<std::byte> place);
  /// Of one run among `runs` in a row, by the device's own clock. They are one graph, as a model is, since
  /// the host takes longer to launch a short kernel than the device does to run it.
  double seconds(int runs);

 private:
  void queue(int runs, Stream stream);

  Device& device_;
  GpuExecutor executor_;
  DeviceMemory workspace_;
  DeviceMemory memory_;
  std::vector<std::vector<void*>> operands_;  // for each turn
};

}  // namespace strop::worker
