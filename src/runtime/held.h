#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/memory.h"
#include "runtime/signature.h"

namespace strop {

/// A tensor between programs. Its elements never change once they are written, so copies share them.
struct Held {
  std::shared_ptr<void> owner;  ///< null if the memory is the caller's
  void* data = nullptr;
  DType dtype = DType::float32;
  std::vector<int64_t> shape;

  TensorView view() const { return {data, dtype, shape}; }
  int64_t bytes() const { return bytes_of(dtype, shape); }
  template <class Element>
  const Element* as() const {
    return static_cast<const Element*>(data);
  }
};

/// An uninitialised tensor that starts at a cache line, in memory that its last copy frees.
Held make_held(DType dtype, std::span<const int64_t> shape);

/// Makes tensors for one caller at a time, and must outlive them. It reuses large blocks, whose pages would
/// otherwise be faulted in anew by each call.
class Heap {
 public:
  Held make(DType dtype, std::span<const int64_t> shape);

 private:
  std::array<std::vector<Pages>, 64> free_;  // by the logarithm of their size
};

}  // namespace strop
