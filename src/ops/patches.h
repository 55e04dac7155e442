#pragma once

#include "ops/window.h"

// The patches under a sliding window, as [batch, channel × tap, place].

namespace strop::ops {

/// PyTorch's `unfold`, or im2col. The padding is zeros.
Value to_patches(Value x, const Window& window);

/// PyTorch's `fold`, or col2im: each element of images of `sizes` is the sum of the taps that lie on it.
Value from_patches(Value patches, const Shape& sizes, const Window& window);

}  // namespace strop::ops
