#pragma once

#include "ops/window.h"

namespace strop::ops {

/// Whether an average counts the taps that lie in the padding.
enum class Divisor : uint8_t { without_padding, with_padding };

/// Which elements of a tensor each result is made from.
struct Pools {
  Value source;
  Shape shape;  ///< of the result
  Shape taps;   ///< one extent for each spatial axis
  /// A tap's index in the source.
  std::function<Index(const Index& result, const Index& tap)> place;
  /// The tap takes part where none of these is negative.
  std::function<std::vector<Sym>(const Index& result, const Index& tap)> conditions;
  /// What an average divides by.
  std::function<Sym(const Index& result)> count;
};

Pools sliding_pools(Value x, const Window& window, Divisor divisor);
/// Nearly equal, possibly overlapping windows, so that the last axes get `sizes`.
Pools adaptive_pools(Value x, const Shape& sizes);

Value pool_maximum(const Pools& pools);
/// Where the first maximum or the last NaN is, row-major among the spatial axes.
Value pool_maximum_position(const Pools& pools);
/// The input gradient, which has `shape`, given that of the maxima and their positions.
Value max_pool_gradient(const Shape& shape, const Window& window, Value gradient, Value positions);
Value pool_sum(const Pools& pools);
Value pool_average(const Pools& pools);
/// The input gradient, given that of the averages of adaptive pools.
Value adaptive_average_gradient(const Pools& pools, Value gradient);

/// The same for windows without dilation.
Value sliding_average_gradient(const Pools& pools, const Window& window, Value gradient);

inline Value max_pool(Value x, const Window& window) {
  return pool_maximum(sliding_pools(x, window, Divisor::with_padding));
}
inline Value average_pool(Value x, const Window& window, Divisor divisor) {
  return pool_average(sliding_pools(x, window, divisor));
}
inline Value adaptive_average_pool(Value x, const Shape& sizes) {
  return pool_average(adaptive_pools(x, sizes));
}

}  // namespace strop::ops
