#include "device/choice.h"

#include <charconv>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace strop {
namespace {

constexpr int oldest_architecture = 50;
constexpr int64_t typical_cache_bytes = 40 << 20;

struct GpuRequest {
  bool is_cuda = false;
  int architecture = 0;
  std::optional<int> number{};
};

GpuRequest parse_gpu_name(std::string_view name) {
  GpuRequest request{name.starts_with("cuda")};
  if (name.find(':') == std::string_view::npos) return request;
  std::string_view digits = name.substr(name.find(':') + 1);
  const bool is_architecture = request.is_cuda && digits.starts_with("sm_");
  digits.remove_prefix(is_architecture ? 3 : 0);
  int value = 0;
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), value);
  require<InputError>(
      problem == std::errc() && end == digits.end() && value >= (is_architecture ? oldest_architecture : 0),
      "unknown target '{}': a GPU is cuda, cuda:1, cuda:sm_90, opencl or opencl:1", name);
  return is_architecture ? GpuRequest{true, value} : GpuRequest{request.is_cuda, 0, value};
}

/// A cubin runs on the later architectures of its own generation.
bool suits(const Gpu& gpu, const GpuRequest& request) {
  if (request.architecture == 0) return request.number.value_or(gpu.number) == gpu.number;
  return gpu.architecture / 10 == request.architecture / 10 && gpu.architecture >= request.architecture;
}

std::string described(const Gpu& gpu) {
  return gpu.is_cuda() ? fmt::format("cuda:{} ({}, sm_{})", gpu.number, gpu.name, gpu.architecture)
                       : fmt::format("opencl:{} ({})", gpu.number, gpu.name);
}

/// As many units as a T4, an A100 and an H100 have, and the shared memory of all that run its code.
Gpu typical_gpu(int architecture) {
  if (architecture < 80) return {.architecture = architecture, .units = 40};
  const int64_t kibibytes = architecture < 90 || architecture >= 120 ? 99 : 227;
  return {
      .architecture = architecture, .units = architecture < 90 ? 108 : 132, .shared_bytes = kibibytes << 10};
}

struct OpenDevices {
  Renewed<std::mutex> mutex;
  std::map<std::pair<bool, int>, std::unique_ptr<Device>> devices;
};

OpenDevices& open_devices() {
  static auto& all = *new OpenDevices;  // their drivers may be gone at exit
  return all;
}

}  // namespace

bool is_gpu_name(std::string_view name) {
  return contains(std::array{"cuda", "opencl"}, name.substr(0, name.find(':')));
}

Gpu find_gpu(std::string_view name) {
  const GpuRequest request = parse_gpu_name(name);
  const std::vector<Gpu> all = request.is_cuda ? cuda_gpus() : opencl_gpus();
  const auto found = std::ranges::find_if(all, [&](const Gpu& gpu) { return suits(gpu, request); });
  require(found != all.end(), "there is no device {}, but only {}", name, join(all, described));
  return *found;
}

std::string describe_gpus(std::string_view kind) {
  const std::string cause = why_no_gpu(kind);
  return cause.empty() ? join(parse_gpu_name(kind).is_cuda ? cuda_gpus() : opencl_gpus(), described) : cause;
}

Device& device_named(std::string_view name) {
  const Gpu gpu = find_gpu(name);
  OpenDevices& open = open_devices();
  const std::lock_guard lock(open.mutex.get());
  std::unique_ptr<Device>& device = open.devices[{gpu.is_cuda(), gpu.number}];
  if (!device) device = gpu.is_cuda() ? open_cuda(gpu) : open_opencl(gpu);
  return *device;
}

void free_unused_on_all_devices() {
  OpenDevices& open = open_devices();
  const std::lock_guard lock(open.mutex.get());
  for (const auto& [name, device] : open.devices) {
    if (device) device->free_unused();
  }
}

std::string why_no_gpu(std::string_view name) {
  try {
    find_gpu(name);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

Target make_gpu_target(const std::string& name, const Host& host,
                       const std::function<Gpu(std::string_view)>& find) {
  const int architecture = parse_gpu_name(name).architecture;
  Gpu gpu;
  try {
    gpu = find(name);
  } catch (const Error&) {  // a call names the cause
    if (architecture == 0) throw;
    gpu = typical_gpu(architecture);
  }
  if (architecture != 0) {
    gpu.architecture = architecture;
    gpu.shared_bytes = std::min(gpu.shared_bytes, typical_gpu(architecture).shared_bytes);
  }
  constexpr int warp = 32;
  require<Unsupported>(gpu.block_threads >= warp, "{} runs only {} threads together, and strop needs {}",
                       gpu.name, gpu.block_threads, warp);
  return {.isa = gpu.is_cuda() ? fmt::format("cuda:sm_{}", gpu.architecture) : "opencl",
          .lanes = 4,
          .has_fma = true,
          .l3_bytes = typical_cache_bytes,
          .threads = std::min(gpu.units, most_threads),
          .processor = gpu.name,
          .gpu = gpu,
          .host_level = name_of(make_target("native", 1, host))};
}

std::string device_name_of(const Target& target) {
  if (!target.gpu) return "";
  return target.gpu->name.empty()
             ? target.isa
             : fmt::format("{}:{}", target.gpu->is_cuda() ? "cuda" : "opencl", target.gpu->number);
}

}  // namespace strop
