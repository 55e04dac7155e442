#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "base/digest.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/target.h"

namespace strop {

/// A CUDA stream. Null is the default one, and the only one under OpenCL.
using Stream = void*;

/// A loaded kernel, an event or a recording, which is freed with its last copy.
using Resource = std::shared_ptr<void>;

/// Its addresses can be added to, but only the device can follow them.
using DeviceMemory = std::shared_ptr<std::byte>;

/// Another process has the device to itself.
struct DeviceTaken : Error {
  using Error::Error;
};

/// A kernel has left the device in a state in which every call fails, until the process ends.
struct DeviceLost : Error {
  using Error::Error;
};

struct GpuLaunch {
  void* kernel = nullptr;
  int64_t blocks = 0;
  int threads = 1;
  int64_t shared_bytes = 0;
  std::vector<void*> pointers{};  ///< its first arguments
  std::vector<int64_t> integers{};
};

/// A GPU under CUDA, or any device under OpenCL. Work is queued on a stream, and only the waits wait for it.
/// Any thread may call these.
class Device {
 public:
  explicit Device(Gpu gpu) : gpu(std::move(gpu)) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual DeviceMemory allocate(int64_t bytes) = 0;
  /// Of the host, for a `download` that does not wait.
  virtual std::shared_ptr<void> allocate_pinned(int64_t bytes) = 0;

  /// The source has been read when it returns. Up to 8 bytes never wait for the stream.
  virtual void upload(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  virtual void download(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes, Stream stream) = 0;

  /// Equal objects share one. Throws an Error if it needs more than the device has.
  Resource kernel_of(const std::string& object);
  virtual void launch(const GpuLaunch& launch, Stream stream) = 0;
  virtual void wait(Stream stream) = 0;
  virtual void wait_for_all_streams() { wait(nullptr); }

  /// An event that happens after all that is queued.
  virtual Resource mark(Stream stream) = 0;
  /// Both must have happened.
  virtual double seconds_between(const Resource& first, const Resource& second) = 0;

  /// What `work` queues on the stream that it is given, as a CUDA graph. Null if there is no such thing.
  virtual Resource record(const std::function<void(Stream)>& /*work*/) { return nullptr; }
  virtual void replay(const Resource& /*recording*/, Stream /*stream*/) {}

  /// Whether its owner is recording it as a graph. Until that ends, nothing may wait, allocate or free.
  virtual bool is_capturing(Stream /*stream*/) { return false; }
  /// Nothing tells of a capture on a stream that strop has not been given. So once a caller has brought
  /// streams, what is no longer used waits for `free_unused`, or for the next allocation.
  virtual void put_off_frees() {}
  virtual void free_unused() {}

  const Gpu gpu;

 protected:
  /// The drivers do not survive a fork, and some would hang.
  void require_own_process() const;
  bool is_in_own_process() const { return fork_depth() == fork_depth_; }

 private:
  virtual Resource load(const std::string& object) = 0;

  int fork_depth_ = fork_depth();
  Renewed<std::mutex> mutex_;
  std::map<Digest, std::weak_ptr<void>> kernels_;
};

/// These throw an Error that names the cause if there is no driver, or if it finds no device.
std::vector<Gpu> cuda_gpus();
std::vector<Gpu> opencl_gpus();

std::unique_ptr<Device> open_cuda(const Gpu& gpu);
std::unique_ptr<Device> open_opencl(const Gpu& gpu);

}  // namespace strop
