#pragma once

#include "ops/value.h"

namespace strop::ops {

enum class Outside : uint8_t { zeros, border, reflection };

struct GridSampling {
  bool nearest = false;  ///< otherwise it is linear along each axis
  Outside outside = Outside::zeros;
  bool align_corners = false;  ///< ±1 are the centres of the outermost elements, and not their edges
};

/// x[batch, channel, spatial...] at grid[batch, place..., coordinate], whose coordinates run from -1 to 1 and
/// begin with the last spatial axis.
Value grid_sample(Value x, Value grid, const GridSampling& sampling);

}  // namespace strop::ops
