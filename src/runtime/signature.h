#pragma once

#include <span>

#include "runtime/plan.h"

namespace strop {

/// A caller's tensor, dense in its port's order.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::span<const int64_t> shape;
};

/// Reads the symbolic sizes off `inputs`, and throws an InputError if the inputs do not suit the plan.
void bind_sizes(const Plan& plan, std::span<const TensorView> inputs, std::span<int64_t> sizes);

}  // namespace strop
