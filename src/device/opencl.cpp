#include <bit>

#include "base/error.h"
#include "base/numbers.h"
#include "device/device.h"
#include "device/gpu_code.h"
#include "device/opencl_driver.h"

namespace strop {
namespace {

using opencl::check;
using opencl::Driver;

/// OpenCL's way to ask for a list: once for its length, and once for its items.
template <class Item, class Count, class Ask>
std::vector<Item> list_from(Ask ask) {
  Count count = 0;
  if (ask(0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<Item> items(count);
  if (count > 0) check(ask(count, items.data(), nullptr), "describe its devices");
  return items;
}

template <class Ask>
std::string text_from(Ask ask) {
  std::vector<char> letters = list_from<char, size_t>(ask);
  letters.push_back('\0');
  return letters.data();
}

template <class Value>
Value fact_of(cl_device_id device, cl_device_info which) {
  Value value{};
  check(Driver::get().get_device_info(device, which, sizeof(value), &value, nullptr), "describe a device");
  return value;
}

std::string build_flags(cl_device_id device, const std::string& source) {
  std::string flags = "-w -cl-std=CL1.2";
  const auto floats = fact_of<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG);
  if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) flags += " -cl-fp32-correctly-rounded-divide-sqrt";
  // PoCL turns the code between barriers into loops over the threads. After its optimiser has reshaped the
  // branches, version 3.1 does that wrongly or crashes for about one random graph in sixty.
  const std::string version =
      text_from(std::bind_front(Driver::get().get_device_info, device, CL_DEVICE_VERSION));
  if (version.find("PoCL") != std::string::npos && source.find("barrier(") != std::string::npos)
    flags += " -cl-opt-disable";
  return flags;
}

/// Of all platforms, with the GPUs first.
const std::vector<cl_device_id>& all_devices() {
  static const std::vector<cl_device_id> all = [] {
    std::vector<cl_device_id> devices;
    for (cl_platform_id platform : list_from<cl_platform_id, cl_uint>(Driver::get().get_platform_ids)) {
      const auto own = list_from<cl_device_id, cl_uint>(
          std::bind_front(Driver::get().get_device_ids, platform, CL_DEVICE_TYPE_ALL));
      devices.insert(devices.end(), own.begin(), own.end());
    }
    require(!devices.empty(),
            "OpenCL finds no device: install its vendor's driver, or pocl-opencl-icd for the processor");
    std::ranges::stable_partition(devices, [](cl_device_id device) {
      return (fact_of<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
    });
    return devices;
  }();
  return all;
}

/// OpenCL has buffers and no addresses. So each buffer gets a range of made-up ones, and a kernel takes a
/// buffer and an offset for each pointer.
class OpenCl : public Device {
 public:
  explicit OpenCl(const Gpu& gpu) : Device(gpu), device_(all_devices().at(gpu.number)) {
    cl_int status = 0;
    context_ = driver_.create_context(nullptr, 1, &device_, nullptr, nullptr, &status);
    check(status, "open the device");
    queue_ = driver_.create_command_queue(context_, device_, CL_QUEUE_PROFILING_ENABLE, &status);
    check(status, "make a queue");
  }

  DeviceMemory allocate(int64_t bytes) override {
    constexpr int64_t gap = 4096;  // so that the end of one is not the start of the next
    require_own_process();
    cl_int status = 0;
    cl_mem buffer =
        driver_.create_buffer(context_, CL_MEM_READ_WRITE, std::max<int64_t>(bytes, 1), nullptr, &status);
    check(status, fmt::format("allocate {} bytes on {}", bytes, gpu.name));
    const std::lock_guard lock(mutex_);
    const uintptr_t start = next_address_ += gap;
    next_address_ += round_up(bytes, gap);
    buffers_[start] = buffer;
    return {std::bit_cast<std::byte*>(start), [this, start, buffer](std::byte*) {
              if (!is_in_own_process()) return;
              driver_.release_mem_object(buffer);
              const std::lock_guard erasing(mutex_);
              buffers_.erase(start);
            }};
  }

  std::shared_ptr<void> allocate_pinned(int64_t bytes) override {
    const auto owner = std::make_shared<std::vector<std::byte>>(bytes);
    return {owner, owner->data()};
  }

  void upload(void* to, const void* from, int64_t bytes, Stream /*only*/) override {
    const auto [buffer, offset] = place_of(to);
    if (bytes > 0)
      check(driver_.enqueue_write_buffer(queue_, buffer, CL_TRUE, offset, bytes, from, 0, nullptr, nullptr),
            "copy to the device");
  }

  /// It waits, so that no write comes after an error has freed its place.
  void download(void* to, const void* from, int64_t bytes, Stream /*only*/) override {
    const auto [buffer, offset] = place_of(from);
    if (bytes > 0)
      check(driver_.enqueue_read_buffer(queue_, buffer, CL_TRUE, offset, bytes, to, 0, nullptr, nullptr),
            "copy from the device");
  }

  void copy(void* to, const void* from, int64_t bytes, Stream /*only*/) override {
    const Place source = place_of(from);
    const Place target = place_of(to);
    if (bytes > 0)
      check(driver_.enqueue_copy_buffer(queue_, source.buffer, target.buffer, source.offset, target.offset,
                                        bytes, 0, nullptr, nullptr),
            "copy within the device");
  }

  void launch(const GpuLaunch& launch, Stream /*only*/) override {
    require_own_process();
    auto* kernel = static_cast<cl_kernel>(launch.kernel);
    const std::lock_guard lock(launching_);  // the arguments belong to the kernel
    cl_uint position = 0;
    const auto pass = [&](const void* value) {
      check(driver_.set_kernel_arg(kernel, position++, sizeof(int64_t), value), "pass an argument");
    };
    for (const void* pointer : launch.pointers) {
      const Place place = place_of(pointer);
      pass(static_cast<const void*>(&place.buffer));
      pass(&place.offset);
    }
    for (const int64_t& integer : launch.integers) pass(&integer);
    const size_t threads = launch.threads;
    const size_t all = threads * launch.blocks;
    check(driver_.enqueue_range_kernel(queue_, kernel, 1, nullptr, &all, &threads, 0, nullptr, nullptr),
          "launch a kernel");
  }

  void wait(Stream /*only*/) override {
    require_own_process();
    check(driver_.finish(queue_), "finish its work");
  }

  Resource mark(Stream /*only*/) override {
    require_own_process();
    cl_event event = nullptr;
    check(driver_.enqueue_marker_with_wait_list(queue_, 0, nullptr, &event), "make an event");
    return {event, driver_.release_event};
  }

  double seconds_between(const Resource& first, const Resource& second) override {
    const auto nanoseconds = [&](const Resource& event) {
      cl_long time = 0;
      check(driver_.get_event_profiling_info(static_cast<cl_event>(event.get()), CL_PROFILING_COMMAND_END,
                                             sizeof(time), &time, nullptr),
            "time its work");
      return time;
    };
    return static_cast<double>(nanoseconds(second) - nanoseconds(first)) / 1e9;
  }

 private:
  struct Place {
    cl_mem buffer = nullptr;
    int64_t offset = 0;
  };

  Place place_of(const void* pointer) {
    require_own_process();
    const auto address = std::bit_cast<uintptr_t>(pointer);
    const std::lock_guard lock(mutex_);
    const auto after = buffers_.upper_bound(address);
    if (after == buffers_.begin()) return {};
    return {std::prev(after)->second, static_cast<int64_t>(address - std::prev(after)->first)};
  }

  Resource load(const std::string& object) override {
    cl_int status = 0;
    const char* source = object.c_str();
    const std::unique_ptr<_cl_program, decltype(driver_.release_program)> program(
        driver_.create_program_with_source(context_, 1, &source, nullptr, &status), driver_.release_program);
    check(status, "read a kernel");
    const std::string flags = build_flags(device_, object);
    status = driver_.build_program(program.get(), 1, &device_, flags.c_str(), nullptr, nullptr);
    if (status == CL_BUILD_PROGRAM_FAILURE)
      fail("OpenCL rejected a kernel: {}",
           text_from(std::bind_front(driver_.get_program_build_info, program.get(), device_,
                                     CL_PROGRAM_BUILD_LOG)));
    check(status, "build a kernel");

    cl_kernel kernel = driver_.create_kernel(program.get(), gpu_kernel_name, &status);
    check(status, "find a kernel");
    Resource owner(kernel, [this](cl_kernel last) {
      if (is_in_own_process()) driver_.release_kernel(last);
    });
    size_t most = 0;
    check(driver_.get_kernel_work_group_info(kernel, device_, CL_KERNEL_WORK_GROUP_SIZE, sizeof(most), &most,
                                             nullptr),
          "ask about a kernel");
    const size_t threads = header_of(object).threads;
    require(threads <= most, "a kernel has {} threads, but {} has room for only {}", threads, gpu.name, most);
    return owner;
  }

  const Driver& driver_ = Driver::get();
  cl_device_id device_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  std::mutex launching_;
  std::mutex mutex_;
  std::map<uintptr_t, cl_mem> buffers_;
  uintptr_t next_address_ = 0;
};

}  // namespace

std::vector<Gpu> opencl_gpus() {
  // A processor's driver states far more than any GPU has, and than would stay in its L1.
  const Gpu usual;
  std::vector<Gpu> gpus;
  for (cl_device_id device : all_devices()) {
    gpus.push_back(
        {.name = text_from(std::bind_front(Driver::get().get_device_info, device, CL_DEVICE_NAME)),
         .number = length(gpus),
         .units = static_cast<int>(fact_of<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
         .block_threads = static_cast<int>(
             std::min<size_t>(fact_of<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), usual.block_threads)),
         .shared_bytes = std::min(fact_of<cl_long>(device, CL_DEVICE_LOCAL_MEM_SIZE), usual.shared_bytes),
         .has_float64 = fact_of<cl_device_fp_config>(device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0});
  }
  return gpus;
}

std::unique_ptr<Device> open_opencl(const Gpu& gpu) { return std::make_unique<OpenCl>(gpu); }

}  // namespace strop
