#include "device/device.h"

#include "base/error.h"

namespace strop {

Resource Device::kernel_of(const std::string& object) {
  require_own_process();
  const std::lock_guard lock(mutex_.get());
  const Digest key = digest_of(object);
  if (Resource known = kernels_[key].lock()) return known;
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  Resource kernel = load(object);
  kernels_[key] = kernel;
  return kernel;
}

void Device::require_own_process() const {
  require(is_in_own_process(),
          "{} was in use before this process was forked, and its driver does not survive that: start "
          "processes with 'spawn'",
          gpu.name);
}

}  // namespace strop
