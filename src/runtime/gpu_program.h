#pragma once

#include "runtime/gpu_executor.h"
#include "runtime/program.h"

namespace strop {

/// The part of a Program that is on a device: the weights that its runs read, and the state of each call.
class GpuProgram {
 public:
  explicit GpuProgram(const Program& program);

  /// After the program has prepared them. No run may be under way.
  void upload_weights(Stream stream);

  /// Without a `caller` the tensors are the host's, and it returns when the outputs are there.
  void run(std::span<const int64_t> sizes, std::span<const TensorView> inputs, std::span<void* const> outputs,
           const DeviceCaller* caller, Timeline* timeline);

 private:
  struct Call {
    GpuExecutor executor;
    DeviceMemory memory{};
    int64_t bytes = 0;
  };

  void run(Call& call, std::span<const int64_t> sizes, std::span<const TensorView> inputs,
           std::span<void* const> outputs, const DeviceCaller* caller, Timeline* timeline);
  std::byte* own_memory(Call& call, int64_t bytes);

  const Program& program_;
  Device& device_;
  Phase phase_;                       ///< whose weights are at offsets in `weights_`
  std::map<Place, int64_t> offsets_;  ///< by their places in the program
  DeviceMemory weights_;
  Spares<Call> calls_;
};

}  // namespace strop
