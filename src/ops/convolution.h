#pragma once

#include "ops/window.h"

// Convolutions of x[batch, channel, spatial...]. The weights give the window's size.

namespace strop::ops {

/// `weight` is [output channel, input channel / groups, spatial...].
Value convolution(Value x, Value weight, std::optional<Value> bias, Window window, int64_t groups);

/// The gradient of a convolution by its input, whose spatial sizes were `sizes`.
Value transposed_convolution(Value x, Value weight, std::optional<Value> bias, const Window& window,
                             int64_t groups, const Shape& sizes);

/// The gradient of a convolution by its weights, which have `shape`.
Value convolution_weight_gradient(Value x, Value gradient, const Shape& shape, Window window, int64_t groups);

/// How far each tap is moved at each place, and what it is multiplied by.
struct Deformation {
  Value offsets;              ///< [batch, group × tap × spatial axis, place...]
  std::optional<Value> mask;  ///< [batch, group × tap, place...]
  int64_t groups = 1;         ///< of channels that move alike
};

Value deformed_convolution(Value x, Value weight, std::optional<Value> bias, const Window& window,
                           int64_t groups, const Deformation& deformation);

}  // namespace strop::ops
