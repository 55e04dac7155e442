#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "stand_in.h"

// It has an sm_80 and an sm_90. Queued work is done as late as the documentation allows, and only then can
// the device's memory be touched, so a missing wait or a wrong address shows.

extern "C" {
stand_in::State stand_in_state;
}

namespace {

constexpr std::array architectures{80, 90};
constexpr int64_t memory_bytes = int64_t{4} << 30;
constexpr int most_shared_bytes = 163 << 10;
constexpr size_t page = 4096;
constexpr size_t allocation_alignment = 256;

using Work = std::vector<std::function<CUresult()>>;

struct Stream {
  Work queued;
  std::optional<Work> captured;
  bool is_capture_global = false;
  bool is_capture_spoilt = false;
};

struct Context {
  int device = 0;
  Stream legacy{};
  CUresult error = CUDA_SUCCESS;  ///< it sticks
};

struct Allocation {
  char* pages;
  size_t page_bytes;
  size_t bytes;
  Context* context;
};

struct Module {
  stand_in::Kernel kernel;
  Context* context;
  void* library;
  int file;
  int shared_bytes = 48 << 10;
};

using Event = std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>>;

struct Driver {
  std::recursive_mutex mutex;
  bool is_started = false;
  std::array<Context, 2> contexts{{{0}, {1}}};
  std::map<CUdeviceptr, Allocation> allocations;
  std::map<const char*, size_t> pinned;
  std::map<CUstream, Stream> streams;
};

Driver& driver() {
  static Driver& only = *new Driver;
  return only;
}

std::vector<Context*>& current() {
  thread_local std::vector<Context*> stack;
  return stack;
}

CUresult in_context(const std::function<CUresult(Context&)>& work) {
  const std::lock_guard lock(driver().mutex);
  if (!driver().is_started) return CUDA_ERROR_NOT_INITIALIZED;
  if (current().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  return current().back()->error != CUDA_SUCCESS ? current().back()->error : work(*current().back());
}

/// Of a call that is an error during any capture in the global mode, and spoils that.
CUresult outside_captures(const std::function<CUresult(Context&)>& work) {
  return in_context([&](Context& context) {
    for (auto& [handle, stream] : driver().streams) {
      if (!stream.captured || !stream.is_capture_global) continue;
      stream.is_capture_spoilt = true;
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    return work(context);
  });
}

int64_t number_in(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoll(text) : otherwise;
}

CUresult on_stream(CUstream handle, const std::function<CUresult(Context&, Stream&)>& work) {
  return in_context([&](Context& context) {
    if (handle == nullptr) return work(context, context.legacy);
    const bool is_constant = driver().streams.contains(handle) || stand_in_state.is_lenient != 0;
    return is_constant ? work(context, driver().streams[handle]) : CUDA_ERROR_INVALID_HANDLE;
  });
}

void protect_memory(int protection) {
  for (const auto& [address, allocation] : driver().allocations)
    mprotect(allocation.pages, allocation.page_bytes, protection);
}

CUresult finish(Context& context, Stream& stream) {
  protect_memory(PROT_READ | PROT_WRITE);
  for (const auto& work : std::exchange(stream.queued, {})) {
    if (context.error == CUDA_SUCCESS) context.error = work();
  }
  protect_memory(PROT_NONE);
  return context.error;
}

/// Of a call whose addresses must all lie in the context's allocations.
CUresult queue(CUstream handle, const std::vector<std::pair<CUdeviceptr, size_t>>& ranges,
               const std::function<CUresult()>& work) {
  return on_stream(handle, [&](Context& context, Stream& stream) {
    const auto check = [ranges, &context] {
      for (const auto& [address, bytes] : ranges) {
        const auto after = driver().allocations.upper_bound(address);
        if (after == driver().allocations.begin()) return false;
        const auto& [start, allocation] = *std::prev(after);
        if (address + bytes > start + allocation.bytes || allocation.context != &context) return false;
      }
      return true;
    };
    if (stand_in_state.is_lenient == 0 && !check()) return CUDA_ERROR_INVALID_VALUE;
    (stream.captured ? *stream.captured : stream.queued).emplace_back([check, work] {
      return stand_in_state.is_lenient != 0 || check()
                 ? work()
                 : CUDA_ERROR_ILLEGAL_ADDRESS;  // it may have been freed
    });
    if (stream.captured) return CUDA_SUCCESS;
    stand_in_state.last_stream = std::bit_cast<int64_t>(handle);
    return stand_in_state.is_lenient != 0 ? finish(context, stream) : CUDA_SUCCESS;
  });
}

char* at(CUdeviceptr address) { return std::bit_cast<char*>(address); }

std::function<CUresult()> copying(void* to, const void* from, size_t bytes) {
  return [=] {
    std::memcpy(to, from, bytes);
    return CUDA_SUCCESS;
  };
}

bool is_pinned(const void* address) {
  const std::lock_guard lock(driver().mutex);
  return driver().pinned.contains(static_cast<const char*>(address));
}

template <class Word>
CUresult fill(CUdeviceptr to, Word value, size_t count, CUstream stream) {
  if (to % sizeof(Word) != 0) return CUDA_ERROR_INVALID_VALUE;
  return queue(stream, {{to, count * sizeof(Word)}}, [=] {
    std::fill_n(reinterpret_cast<Word*>(at(to)), count, value);
    return CUDA_SUCCESS;
  });
}

template <class Own, class Handle>
CUresult make(Handle* handle, Own value) {
  return in_context([&](Context&) {
    *handle = reinterpret_cast<Handle>(new Own(std::move(value)));
    return CUDA_SUCCESS;
  });
}

template <class Own>
CUresult destroy(void* handle) {
  return outside_captures([&](Context&) {
    delete static_cast<Own*>(handle);
    return CUDA_SUCCESS;
  });
}

CUresult check_device(int device) {
  if (!driver().is_started) return CUDA_ERROR_NOT_INITIALIZED;
  return device >= 0 && device < std::ssize(architectures) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned flags) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && *visible == '\0') return CUDA_ERROR_NO_DEVICE;
  driver().is_started = flags == 0;
  return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(number_in("STAND_IN_DRIVER_VERSION", CUDA_VERSION));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuDeviceGetCount(int* count) {
  *count = architectures.size();
  return check_device(0);
}

CUresult cuDeviceGet(CUdevice* device, int number) { return check_device(*device = number); }

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::snprintf(name, length, "Stand-in %d", device);
  return check_device(device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = most_shared_bytes; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 2; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = architectures.at(device) / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = architectures.at(device) % 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      *value = number_in("STAND_IN_EXCLUSIVE_TO", 0) != 0 ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS
                                                          : CU_COMPUTEMODE_DEFAULT;
      break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (number_in("STAND_IN_EXCLUSIVE_TO", getpid()) != getpid()) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  *context = reinterpret_cast<CUcontext>(&driver().contexts.at(device));
  return check_device(device);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  current().push_back(reinterpret_cast<Context*>(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (current().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = reinterpret_cast<CUcontext>(current().back());
  current().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return outside_captures([](Context& context) {
    ++stand_in_state.waits;
    for (auto& [handle, stream] : driver().streams) finish(context, stream);
    return finish(context, context.legacy);
  });
}

/// It ends as near to a page that cannot be touched as its alignment allows, and holds NaN.
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return outside_captures([&](Context& context) {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (std::cmp_greater(bytes, memory_bytes - stand_in_state.allocated_bytes))
      return CUDA_ERROR_OUT_OF_MEMORY;
    const size_t size = (bytes + page - 1) / page * page;
    auto* pages = static_cast<char*>(
        mmap(nullptr, size + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::memset(pages, 0xFF, size);
    mprotect(pages, size + page, PROT_NONE);
    *address =
        std::bit_cast<CUdeviceptr>(pages) + (size - bytes) / allocation_alignment * allocation_alignment;
    driver().allocations[*address] = {pages, size, bytes, &context};
    stand_in_state.allocated_bytes += static_cast<int64_t>(bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return outside_captures([&](Context&) {
    const auto found = driver().allocations.extract(address);
    if (!found) return CUDA_ERROR_INVALID_VALUE;
    munmap(found.mapped().pages, found.mapped().page_bytes + page);
    stand_in_state.allocated_bytes -= static_cast<int64_t>(found.mapped().bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return outside_captures([&](Context&) {
    driver().pinned[static_cast<char*>(*address = new char[bytes])] = bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* address) {
  return outside_captures([&](Context&) {
    if (driver().pinned.erase(static_cast<char*>(address)) == 0) return CUDA_ERROR_INVALID_VALUE;
    delete[] static_cast<char*>(address);
    return CUDA_SUCCESS;
  });
}

/// Memory that is not pinned is read at once, and the call may wait.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  stand_in_state.uploaded_bytes += static_cast<int64_t>(bytes);
  if (is_pinned(from)) return queue(stream, {{to, bytes}}, copying(at(to), from, bytes));
  ++stand_in_state.waits;
  return queue(stream, {{to, bytes}}, [to, staged = std::string(static_cast<const char*>(from), bytes)] {
    return copying(at(to), staged.data(), staged.size())();
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  stand_in_state.waits += is_pinned(to) ? 0 : 1;
  return queue(stream, {{from, bytes}}, copying(to, at(from), bytes));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return queue(stream, {{to, bytes}, {from, bytes}}, copying(at(to), at(from), bytes));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuModuleLoadData(CUmodule* module, const void* bytes) {
  return in_context([&](Context& context) {
    stand_in::Image image;
    std::memcpy(static_cast<void*>(&image), bytes, sizeof(image));
    if (image.magic != stand_in::Image().magic) return CUDA_ERROR_INVALID_IMAGE;
    if (image.architecture != architectures.at(context.device)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    const int file = memfd_create("kernel", MFD_CLOEXEC);
    if (write(file, static_cast<const char*>(bytes) + sizeof(image), image.bytes) != image.bytes)
      return CUDA_ERROR_OPERATING_SYSTEM;
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return CUDA_ERROR_INVALID_IMAGE;
    *static_cast<stand_in::Services**>(dlsym(library, "services")) = &stand_in::services();
    return make(module, Module{{image, reinterpret_cast<void (*)(const int64_t*)>(dlsym(library, "entry"))},
                               &context,
                               library,
                               file});
  });
}

CUresult cuModuleUnload(CUmodule module) {
  dlclose(reinterpret_cast<Module*>(module)->library);
  close(reinterpret_cast<Module*>(module)->file);
  return destroy<Module>(module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(module);
  return dlsym(reinterpret_cast<Module*>(module)->library, name) != nullptr ? CUDA_SUCCESS
                                                                            : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  *value = reinterpret_cast<Module*>(function)->kernel.image.most_threads;
  return attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > most_shared_bytes)
    return CUDA_ERROR_INVALID_VALUE;
  reinterpret_cast<Module*>(function)->shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction function, void** arguments, void** extra) {
  const unsigned blocks = launch->gridDimX;
  const unsigned threads = launch->blockDimX;
  const unsigned shared_bytes = launch->sharedMemBytes;
  return on_stream(launch->hStream, [&](Context& context, Stream& stream) {
    const Module& module = *reinterpret_cast<Module*>(function);
    const stand_in::Kernel kernel = module.kernel;
    if (module.context != &context) return CUDA_ERROR_INVALID_HANDLE;
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 ||
        std::cmp_greater(threads, kernel.image.most_threads) ||
        std::cmp_greater(shared_bytes, module.shared_bytes))
      return CUDA_ERROR_INVALID_VALUE;
    if (launch->gridDimY * launch->gridDimZ * launch->blockDimY * launch->blockDimZ != 1 || extra != nullptr)
      return CUDA_ERROR_NOT_SUPPORTED;
    for (const CUlaunchAttribute& attribute : std::span(launch->attrs, launch->numAttrs)) {
      if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
          attribute.value.programmaticStreamSerializationAllowed != 1 || !kernel.image.awaits_earlier_kernels)
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    std::vector<int64_t> values(kernel.image.arguments);
    std::vector<std::pair<CUdeviceptr, size_t>> ranges;
    for (int i = 0; i < kernel.image.arguments; ++i) {
      std::memcpy(&values[i], arguments[i], sizeof(int64_t));
      if (i < kernel.image.pointers && values[i] != 0) ranges.emplace_back(values[i], 0);
    }
    stand_in_state.launches += stream.captured ? 0 : 1;
    return queue(launch->hStream, ranges, [=] {
      return run_grid(kernel, blocks, threads, shared_bytes, values) ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_LAUNCH_FAILED;
    });
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  static intptr_t count = 0x100;
  return in_context([&](Context&) {
    driver().streams[*stream = std::bit_cast<CUstream>(++count)];
    return flags == CU_STREAM_NON_BLOCKING ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return on_stream(handle, [&](Context& context, Stream& stream) {
    if (!stream.queued.empty()) finish(context, stream);
    return driver().streams.erase(handle) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  ++stand_in_state.waits;
  return on_stream(handle, [](Context& context, Stream& stream) {
    stream.is_capture_spoilt = stream.captured.has_value();
    return stream.captured ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : finish(context, stream);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return make(event, std::make_shared<Event::element_type>());
}
CUresult cuEventDestroy(CUevent event) { return destroy<Event>(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return queue(stream, {}, [time = *reinterpret_cast<Event*>(event)] {
    *time = std::chrono::steady_clock::now();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  const auto& start = **reinterpret_cast<Event*>(first);
  const auto& end = **reinterpret_cast<Event*>(second);
  if (!start || !end) return CUDA_ERROR_NOT_READY;
  *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count();
  return CUDA_SUCCESS;
}

// The header means its second version by that name, and drivers have both.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  return cuEventElapsedTime_v2(milliseconds, first, second);
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return on_stream(handle, [&](Context&, Stream& stream) {
    if (handle == nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream.captured) return CUDA_ERROR_ILLEGAL_STATE;
    stream.is_capture_global = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    stream.captured.emplace();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return on_stream(handle, [&](Context&, Stream& stream) {
    std::optional<Work> work = std::exchange(stream.captured, std::nullopt);
    if (std::exchange(stream.is_capture_spoilt, false)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return work ? make(graph, *std::move(work)) : CUDA_ERROR_ILLEGAL_STATE;
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return on_stream(handle, [&](Context&, Stream& stream) {
    *status = stream.captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  if (stand_in_state.refuses_graphs != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  return flags == 0 ? make(executable, *reinterpret_cast<Work*>(graph)) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy<Work>(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy<Work>(executable); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return on_stream(handle, [&](Context&, Stream& stream) {
    if (stream.captured) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    const char* fault = std::getenv("STAND_IN_FAULT_ONCE");
    const bool is_worker = std::string_view(program_invocation_short_name) == "strop-worker";
    if (++stand_in_state.graph_launches == 3 && is_worker && fault != nullptr && unlink(fault) == 0)
      return queue(handle, {}, [] { return CUDA_ERROR_ILLEGAL_ADDRESS; });
    CUresult result = CUDA_SUCCESS;
    for (const auto& work : *reinterpret_cast<Work*>(executable))
      result = std::max(result, queue(handle, {}, work));
    return result;
  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
