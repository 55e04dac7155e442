#include "device/cuda_driver.h"

#include "base/numbers.h"
#include "device/device.h"

namespace strop::cuda {
namespace {

Driver started() {
  const Library library("STROP_CUDA_DRIVER", {"libcuda.so.1"}, "there is no NVIDIA driver: install one");
  Driver driver{};
  library.bind(driver.init, "cuInit");
  library.bind(driver.version, "cuDriverGetVersion");
  library.bind(driver.error_name, "cuGetErrorName");
  library.bind(driver.error_string, "cuGetErrorString");
  library.bind(driver.device_count, "cuDeviceGetCount");
  library.bind(driver.device, "cuDeviceGet");
  library.bind(driver.device_name, "cuDeviceGetName");
  library.bind(driver.device_attribute, "cuDeviceGetAttribute");
  library.bind(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(driver.push_context, "cuCtxPushCurrent_v2");
  library.bind(driver.pop_context, "cuCtxPopCurrent_v2");
  library.bind(driver.synchronize_context, "cuCtxSynchronize");
  library.bind(driver.allocate, "cuMemAlloc_v2");
  library.bind(driver.free, "cuMemFree_v2");
  library.bind(driver.allocate_host, "cuMemHostAlloc");
  library.bind(driver.free_host, "cuMemFreeHost");
  library.bind(driver.copy_to_device, "cuMemcpyHtoDAsync_v2");
  library.bind(driver.copy_to_host, "cuMemcpyDtoHAsync_v2");
  library.bind(driver.copy_within, "cuMemcpyDtoDAsync_v2");
  library.bind(driver.set_bytes, "cuMemsetD8Async");
  library.bind(driver.set_words, "cuMemsetD32Async");
  library.bind(driver.load_module, "cuModuleLoadData");
  library.bind(driver.unload_module, "cuModuleUnload");
  library.bind(driver.module_function, "cuModuleGetFunction");
  library.bind(driver.function_attribute, "cuFuncGetAttribute");
  library.bind(driver.set_function_attribute, "cuFuncSetAttribute");
  library.bind(driver.launch, "cuLaunchKernelEx");
  library.bind(driver.create_stream, "cuStreamCreate");
  library.bind(driver.destroy_stream, "cuStreamDestroy_v2");
  library.bind(driver.synchronize_stream, "cuStreamSynchronize");
  library.bind(driver.create_event, "cuEventCreate");
  library.bind(driver.destroy_event, "cuEventDestroy_v2");
  library.bind(driver.record_event, "cuEventRecord");
  library.bind(driver.elapsed_milliseconds, "cuEventElapsedTime");
  library.bind(driver.begin_capture, "cuStreamBeginCapture_v2");
  library.bind(driver.end_capture, "cuStreamEndCapture");
  library.bind(driver.is_capturing, "cuStreamIsCapturing");
  library.bind(driver.instantiate_graph, "cuGraphInstantiateWithFlags");
  library.bind(driver.destroy_graph, "cuGraphDestroy");
  library.bind(driver.destroy_executable, "cuGraphExecDestroy");
  library.bind(driver.launch_graph, "cuGraphLaunch");
  driver.check(driver.init(0), "start its driver");
  return driver;
}

}  // namespace

const Driver& Driver::get() {
  static const Driver driver = started();
  return driver;
}

void Driver::check(Status status, const char* activity) const {
  if (status == success) return;
  const auto text_from = [&](Status (*describe)(Status, const char**)) {
    const char* text = nullptr;
    return describe(status, &text) == success ? std::string(text) : fmt::format("error {}", status);
  };
  require<OutOfMemory>(status != out_of_memory, "out of device memory: CUDA cannot {}", activity);
  const std::string message =
      fmt::format("CUDA cannot {}: {} ({})", activity, text_from(error_string), text_from(error_name));
  if (contains(sticky_errors, status)) throw DeviceLost(message);
  throw Error(message);
}

}  // namespace strop::cuda
