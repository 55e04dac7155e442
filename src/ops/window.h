#pragma once

#include "ops/value.h"

// Operators that slide a window over x[batch, channel, spatial...], in any number of spatial dimensions.

namespace strop::ops {

/// One entry for each spatial axis.
struct Window {
  Shape size;
  Shape stride;
  Shape dilation;
  Shape pad_before;
  Shape pad_after;
  bool ceil_mode = false;  ///< a last window may overhang the padding, if it starts before the padding does
};

/// `weight` is [output channel, input channel / groups, spatial...], and gives the window's size.
Value convolution(Value x, Value weight, std::optional<Value> bias, Window window, int64_t groups);

Value max_pool(Value x, const Window& window);

enum class Divisor : uint8_t { without_padding, with_padding };
Value average_pool(Value x, const Window& window, Divisor divisor);

/// Averages nearly equal, possibly overlapping windows, so that the last axes get `sizes`.
Value adaptive_average_pool(Value x, const Shape& sizes);

}  // namespace strop::ops
