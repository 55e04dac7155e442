#pragma once

#include <deque>

#include "device/device.h"
#include "device/gpu_code.h"
#include "runtime/places.h"
#include "runtime/timeline.h"

namespace strop {

/// Queues a phase's steps on a device, for one caller at a time. A run with the sizes and addresses of a
/// recent one replays as a CUDA graph.
class GpuExecutor {
 public:
  GpuExecutor(const Phase& phase, Device& device);

  /// Returns the bytes of workspace that a run needs.
  int64_t resize(std::span<const int64_t> sizes);

  /// All addresses are the device's, and multiples of 16. It waits only to fill a `timeline`.
  void run(const Addresses& addresses, std::byte* workspace, Stream stream, Timeline* timeline = nullptr);

  /// As `run`, but never as a graph of its own, so the stream may be capturing. `after` follows each step.
  void queue_steps(const Addresses& addresses, std::byte* workspace, Stream stream,
                   const std::function<void(int step)>& after = {});

  /// Throws an InputError, once, for a fault in any run that has ended.
  void report_faults(Stream stream);

 private:
  struct Kernel {
    GpuHeader header;
    Resource code;
    int64_t work_items = 0;
    int64_t blocks = 0;
    int64_t scratch_bytes = 0;  ///< of a block
  };
  struct Recent {
    Digest key;
    Resource recording{};
  };

  void launch(int step, const Addresses& addresses, std::byte* workspace, Stream stream);
  void run_timed(const Addresses& addresses, std::byte* workspace, Stream stream, Timeline& timeline);
  Resource try_to_record(const Addresses& addresses, std::byte* workspace);
  void clear_faults(Stream stream);
  std::span<int32_t> seen_faults() const;

  const Phase& phase_;
  Device& device_;
  std::vector<Kernel> kernels_;
  std::optional<std::vector<int64_t>> sizes_;
  std::vector<int64_t> running_sizes_;  ///< with the steps of loops
  SlotLayout slots_;                    ///< after the scratch
  DeviceMemory faults_;                 ///< by step; null if none can fault
  std::shared_ptr<void> seen_faults_;   ///< each run ends with a copy to here
  std::deque<Recent> recent_;
  bool may_record_ = true;
};

}  // namespace strop
