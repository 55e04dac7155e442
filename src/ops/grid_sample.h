#pragma once

#include "ops/value.h"

namespace strop::ops {

/// What is sampled beyond the edges.
enum class Outside : uint8_t { zeros, border, reflection };

struct GridSampling {
  bool nearest = false;  ///< otherwise it is linear or `cubic` along each axis
  Outside outside = Outside::zeros;
  bool align_corners = false;  ///< ±1 are the centres of the outermost elements, and not their edges
  bool cubic = false;
};

/// x[batch, channel, spatial...] at grid[batch, place..., coordinate], whose coordinates run from -1 to 1 and
/// begin with the last spatial axis.
Value grid_sample(Value x, Value grid, const GridSampling& sampling);

/// The gradients of x and of the grid, given that of the result.
std::vector<Value> grid_sample_gradients(Value gradient, Value x, Value grid, const GridSampling& sampling);

/// x at positions[batch, place...] that count elements, one for each spatial axis in order.
Value sample_at(Value x, const std::vector<Value>& positions, const GridSampling& sampling);

}  // namespace strop::ops
