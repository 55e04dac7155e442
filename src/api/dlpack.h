#pragma once

#include <dlpack/dlpack.h>

#include "runtime/held.h"

namespace strop {

DLDataType dlpack_type(DType dtype);

/// A caller's tensor itself if it is row-major, or else a copy that is. Throws an InputError for one that is
/// malformed or not on the CPU.
Held row_major(const DLTensor& tensor);

struct TensorDeleter {
  void operator()(DLManagedTensor* tensor) const { tensor->deleter(tensor); }
};
using OwnedTensor = std::unique_ptr<DLManagedTensor, TensorDeleter>;

/// A row-major tensor to hand to a caller. Its elements are not initialised.
OwnedTensor new_tensor(DType dtype, std::span<const int64_t> shape);

}  // namespace strop
