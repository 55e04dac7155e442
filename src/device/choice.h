#pragma once

#include "device/device.h"

// Which device a target's name means: "cuda" or "opencl" for the first, "cuda:1" for another, and
// "cuda:sm_90" for the first that runs code of that architecture.

namespace strop {

bool is_gpu_name(std::string_view name);

/// On this machine. Throws an Error that names the cause if there is none.
Gpu find_gpu(std::string_view name);

/// Those of "cuda" or of "opencl", or why there are none.
std::string describe_gpus(std::string_view kind);

/// It stays open for good.
Device& device_named(std::string_view name);

/// See `Device::put_off_frees`.
void free_unused_on_all_devices();

/// That cause, or empty.
std::string why_no_gpu(std::string_view name);

/// `find` is as `find_gpu`, on the machine of `host`. An architecture that it lacks gets typical limits.
Target make_gpu_target(const std::string& name, const Host& host = this_host(),
                       const std::function<Gpu(std::string_view)>& find = find_gpu);

/// A name for the very device that a target was made for, if it was.
std::string device_name_of(const Target& target);

}  // namespace strop
