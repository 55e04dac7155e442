#include <array>
#include <cstring>

#include "base/error.h"
#include "base/numbers.h"
#include "base/spares.h"
#include "device/cuda_driver.h"
#include "device/device.h"
#include "device/gpu_code.h"

namespace strop {
namespace {

using cuda::Driver;
using cuda::Status;

int handle_of(int number) {
  int device = 0;
  Driver::get().check(Driver::get().device(&device, number), "find a device");
  return device;
}

int attribute_of(int number, cuda::Attribute which) {
  int value = 0;
  Driver::get().check(Driver::get().device_attribute(&value, which, handle_of(number)), "ask about a device");
  return value;
}

/// It works in the primary context, which is PyTorch's too, and leaves the thread's own current.
class Cuda : public Device {
 public:
  explicit Cuda(const Gpu& gpu) : Device(gpu) {
    const Status status = driver_.retain_primary_context(&context_, handle_of(gpu.number));
    require<DeviceTaken>(
        status != cuda::device_unavailable ||
            attribute_of(gpu.number, cuda::compute_mode) != cuda::exclusive_process,
        "{} is in exclusive-process mode, and another process has it: share it through NVIDIA's MPS, or set "
        "its compute mode to default",
        gpu.name);
    driver_.check(status, "open the device");
  }

  DeviceMemory allocate(int64_t bytes) override {
    free_unused();
    void* address = nullptr;
    call(fmt::format("allocate {} bytes on {}", bytes, gpu.name).c_str(), driver_.allocate, &address,
         std::max<int64_t>(bytes, 1));
    return std::static_pointer_cast<std::byte>(in_use(address, driver_.free));
  }

  std::shared_ptr<void> allocate_pinned(int64_t bytes) override {
    void* address = nullptr;
    call("allocate pinned memory", driver_.allocate_host, &address, bytes, 0);
    return in_use(address, driver_.free_host);
  }

  /// A copy from memory that is not pinned may wait for the stream, and setting memory never does.
  void upload(void* to, const void* from, int64_t bytes, Stream stream) override {
    if (bytes > int64_t{sizeof(int64_t)}) {
      call("copy to the device", driver_.copy_to_device, to, from, bytes, stream);
      return;
    }
    const int64_t step = bytes % 4 == 0 && reinterpret_cast<uintptr_t>(to) % 4 == 0 ? 4 : 1;
    for (int64_t done = 0; done < bytes; done += step) {
      unsigned value = 0;
      std::memcpy(&value, static_cast<const char*>(from) + done, step);
      void* place = static_cast<char*>(to) + done;
      step == 4 ? call("set a number", driver_.set_words, place, value, 1, stream)
                : call("set a number", driver_.set_bytes, place, value, 1, stream);
    }
  }

  void download(void* to, const void* from, int64_t bytes, Stream stream) override {
    if (bytes > 0) call("copy from the device", driver_.copy_to_host, to, from, bytes, stream);
  }

  void copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    if (bytes > 0) call("copy within the device", driver_.copy_within, to, from, bytes, stream);
  }

  void launch(const GpuLaunch& launch, Stream stream) override {
    require<Unsupported>(launch.blocks <= INT32_MAX,
                         "a kernel would need {} blocks, which is more than CUDA has", launch.blocks);
    std::vector<void*> arguments;
    arguments.reserve(launch.pointers.size() + launch.integers.size());
    for (void* const& pointer : launch.pointers)
      arguments.push_back(static_cast<void*>(const_cast<void**>(&pointer)));
    for (const int64_t& integer : launch.integers) arguments.push_back(const_cast<int64_t*>(&integer));
    const cuda::MayOverlap overlap;
    const cuda::Launch shape{{static_cast<unsigned>(launch.blocks), 1, 1},
                             {static_cast<unsigned>(launch.threads), 1, 1},
                             static_cast<unsigned>(shared_bytes_to_spread(launch)),
                             stream,
                             &overlap,
                             overlaps_kernels_ ? 1U : 0U};
    call("launch a kernel", driver_.launch, &shape, launch.kernel, arguments.data(), nullptr);
  }

  void wait(Stream stream) override { call("finish its work", driver_.synchronize_stream, stream); }
  void wait_for_all_streams() override { call("finish its work", driver_.synchronize_context); }

  Resource mark(Stream stream) override {
    void* event = nullptr;
    call("make an event", driver_.create_event, &event, 0);
    Resource owner = owned(event, driver_.destroy_event);
    call("record an event", driver_.record_event, event, stream);
    return owner;
  }

  double seconds_between(const Resource& first, const Resource& second) override {
    float milliseconds = 0;
    call("time its work", driver_.elapsed_milliseconds, &milliseconds, first.get(), second.get());
    return milliseconds / 1e3;
  }

  /// On a stream of its own, since the default one cannot be captured.
  Resource record(const std::function<void(Stream)>& work) override {
    void* stream = nullptr;
    call("make a stream", driver_.create_stream, &stream, cuda::non_blocking);
    const Resource stream_owner = owned(stream, driver_.destroy_stream);
    call("begin a graph", driver_.begin_capture, stream, cuda::relaxed_capture);
    const auto end = [&] {
      void* graph = nullptr;
      call("end a graph", driver_.end_capture, stream, &graph);
      return owned(graph, driver_.destroy_graph);
    };
    try {
      work(stream);
    } catch (const Error&) {
      end();
      throw;
    }
    void* executable = nullptr;
    call("prepare a graph", driver_.instantiate_graph, &executable, end().get(), 0);
    return later(executable, [this](void* last) { return driver_.destroy_executable(last); });
  }

  void replay(const Resource& recording, Stream stream) override {
    call("launch a graph", driver_.launch_graph, recording.get(), stream);
  }

  bool is_capturing(Stream stream) override {
    int state = 0;
    call("ask about a stream", driver_.is_capturing, stream, &state);
    return state != 0;
  }

  void put_off_frees() override { puts_off_frees_ = true; }

  /// Freeing fails only once the context is lost or the process is ending, and then all is freed anyway.
  void free_unused() override {
    while (const auto release = is_in_own_process() ? unused_.take() : nullptr) in_context(*release);
  }

 private:
  /// A kernel that starts early finds some units busy, and its blocks would pile up on the others. So each
  /// asks for enough shared memory that no unit can take more than its share. That gains 9% on ResNet-50 on
  /// an H100.
  int64_t shared_bytes_to_spread(const GpuLaunch& launch) const {
    constexpr int64_t reserved = 1024;  // for each block, by the driver
    constexpr int64_t most_worth_spreading = 4;
    const int64_t share = ceil_div(launch.blocks, gpu.units);
    if (!overlaps_kernels_ || share > most_worth_spreading) return launch.shared_bytes;
    return std::max(launch.shared_bytes, (gpu.shared_bytes + reserved) / (share + 1) / reserved * reserved);
  }

  template <class Work>
  Status in_context(const Work& work) const {
    if (const Status status = driver_.push_context(context_); status != cuda::success) return status;
    const Status status = work();
    void* popped = nullptr;
    const Status afterwards = driver_.pop_context(&popped);
    return status != cuda::success ? status : afterwards;
  }

  template <class... Parameters>
  void call(const char* activity, Status (*function)(Parameters...),
            std::type_identity_t<Parameters>... arguments) const {
    require_own_process();
    driver_.check(in_context([&] { return function(arguments...); }), activity);
  }

  /// Of what lasts only within one of strop's own calls, and may be freed at any time.
  Resource owned(void* handle, Status (*release)(void*)) const {
    return {handle, [this, release](void* last) { in_context([&] { return release(last); }); }};
  }

  /// Of what cannot be freed during a capture.
  Resource later(void* handle, const std::function<Status(void*)>& release) {
    return {handle, [this, release](void* last) {
              unused_.put_back(std::make_unique<std::function<Status()>>(std::bind_front(release, last)));
              if (!puts_off_frees_) free_unused();
            }};
  }

  /// The same, where queued work may still need it.
  Resource in_use(void* handle, Status (*release)(void*)) {
    return later(handle, [this, release](void* last) {
      driver_.synchronize_context();
      return release(last);
    });
  }

  Resource load(const std::string& object) override {
    const std::string image(after_header(object));  // aligned
    void* module = nullptr;
    call("load a kernel, for which its driver must be as new as NVRTC", driver_.load_module, &module,
         image.data());
    Resource owner = in_use(module, driver_.unload_module);
    void* function = nullptr;
    int most = 0;
    call("find a kernel", driver_.module_function, &function, module, gpu_kernel_name);
    call("ask about a kernel", driver_.function_attribute, &most, cuda::threads_of_a_function, function);
    const GpuHeader header = header_of(object);
    require(header.threads <= most, "a kernel has {} threads, but {} has registers for only {}",
            header.threads, gpu.name, most);
    require(header.shared_bytes <= gpu.shared_bytes,
            "a kernel needs {} bytes of shared memory, but {} has only {}", header.shared_bytes, gpu.name,
            gpu.shared_bytes);
    call("give a kernel shared memory", driver_.set_function_attribute, function,
         cuda::shared_bytes_of_a_function, static_cast<int>(gpu.shared_bytes));
    return {std::move(owner), function};
  }

  const Driver& driver_ = Driver::get();
  void* context_ = nullptr;
  bool overlaps_kernels_ = gpu.overlaps_kernels() && gpu.cuda_version >= cuda::first_version_to_overlap;
  std::atomic<bool> puts_off_frees_ = false;
  Spares<std::function<Status()>> unused_;
};

Gpu described(int number) {
  const Driver& driver = Driver::get();
  const int device = handle_of(number);
  const auto attribute = std::bind_front(attribute_of, number);
  int version = 0;
  driver.check(driver.version(&version), "ask about its driver");
  std::array<char, 256> name{};
  driver.check(driver.device_name(name.data(), name.size() - 1, device), "ask about a device");
  return {.name = name.data(),
          .architecture = 10 * attribute(cuda::major_capability) + attribute(cuda::minor_capability),
          .number = number,
          .units = attribute(cuda::multiprocessors),
          .block_threads = attribute(cuda::threads_of_a_block),
          .shared_bytes = attribute(cuda::shared_bytes_of_a_block),
          .cuda_version = version};
}

}  // namespace

std::vector<Gpu> cuda_gpus() {
  static const std::vector<Gpu> all = [] {
    int count = 0;
    Driver::get().check(Driver::get().device_count(&count), "count its devices");
    require(count > 0, "CUDA finds no device");
    std::vector<Gpu> gpus;
    while (std::ssize(gpus) < count) gpus.push_back(described(static_cast<int>(gpus.size())));
    return gpus;
  }();
  return all;
}

std::unique_ptr<Device> open_cuda(const Gpu& gpu) { return std::make_unique<Cuda>(gpu); }

}  // namespace strop
