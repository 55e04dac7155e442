#pragma once

#include "arguments.h"
#include "driver/compile_flow.h"

namespace strop {

inline std::vector<const void*> pointers_at(const std::vector<uintptr_t>& addresses) {
  std::vector<const void*> pointers;
  pointers.reserve(addresses.size());
  for (const uintptr_t address : addresses) pointers.push_back(pointer_at(address));
  return pointers;
}

/// An imported model that has not been compiled yet.
struct Model {
  Draft draft;
};

}  // namespace strop
