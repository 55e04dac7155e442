#pragma once

#include "runtime/gpu_executor.h"

namespace strop::worker {

/// A variant's kernels on a device, with copies of its operands.
class GpuTrial {
 public:
  GpuTrial(const Phase& phase, Device& device, std::span<const int64_t> sizes,
           const std::vector<std::span<std::byte>>& operands);

  /// Runs it once, and copies one operand back.
  void fetch(int operand, std::span<std::byte> place);
  /// Of one run among `runs` that are queued together, by the device's own clock.
  double seconds(int runs);

 private:
  void run() { executor_.run({.outputs = operands_}, workspace_.get(), nullptr); }

  Device& device_;
  GpuExecutor executor_;
  DeviceMemory workspace_;
  std::vector<DeviceMemory> memory_;
  std::vector<void*> operands_;
};

}  // namespace strop::worker
