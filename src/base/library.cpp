#include "base/library.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/files.h"

namespace strop {

Library::Library(const char* variable, const std::vector<std::string>& places, const std::string& complaint) {
  const std::string chosen = environment(variable);
  std::string cause;
  for (const std::string& place : chosen.empty() ? places : std::vector{chosen}) {
    place_ = place;
    handle_ = dlopen(place.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (cause.empty()) cause = dlerror();
  }
  fail("{}, or set {} to its library ({})", complaint, variable, cause);
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  require(address != nullptr, "{} has no {}, so it is too old", place_, name);
  return address;
}

}  // namespace strop
