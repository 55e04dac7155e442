#pragma once

#include "runtime/gpu_executor.h"
#include "runtime/program.h"

namespace strop {

constexpr std::string_view too_early_for_capture =
    "a model's first call cannot be captured in a CUDA graph: call it once before the capture";

/// The part of a Program that is on a device: the weights that its runs read, and the state of each call.
class GpuProgram {
 public:
  explicit GpuProgram(const Program& program);

  /// After the program has prepared them. No run may be under way.
  void upload_weights(Stream stream);

  /// In place of that, for a program whose weights are the device's. It waits for all that the device does,
  /// unless the caller's stream is capturing: then each replay prepares them again.
  void prepare(std::span<const void* const> weights, const DeviceCaller* caller);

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
           std::span<void* const> outputs, const DeviceCaller* caller, bool is_captured, Timeline* timeline);
  std::byte* workspace_for(Call& call, const DeviceCaller* caller, int64_t bytes);
  /// Frees what was put off, unless the caller's stream is being captured, which it returns.
  bool free_unless_capturing(const DeviceCaller* caller);
  std::byte* address_of_kept(const Place& place) const;
  void upload_constants();

  const Program& program_;
  Device& device_;
  Phase phase_;                       ///< whose weights are at offsets in `weights_`
  std::map<Place, int64_t> offsets_;  ///< by their places in the program
  DeviceMemory weights_;
  Phase preparation_;  ///< the same; the model's own are its inputs
  std::optional<Call> preparer_;
  Spares<Call> calls_;
};

}  // namespace strop
