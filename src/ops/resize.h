#pragma once

#include "ops/value.h"

// Resampling along one axis. An image is resized one axis after the other.

namespace strop::ops {

/// Where the results lie among the source's elements.
struct Sampling {
  Sym size;                       ///< of the result
  std::optional<double> scale{};  ///< results for each element of the source; else the ratio of the sizes
  bool align_corners = false;     ///< the first and last elements coincide, and `scale` is ignored
};

/// Whether a result takes the element under its first corner or under its centre.
enum class Nearest : uint8_t {
  by_corner,
  by_corner_or_ratio,  ///< as by_corner, but a size that stays the same or doubles ignores the scale
  by_centre,
};

/// The axes from `first_axis` on, in the order that does the least work along the last, where elements are
/// gathered: those that shrink from the first on, and then the others from the last.
std::vector<int> resizing_order(const Shape& from, const Shape& to, int first_axis = 2);

Value resize_nearest(Value x, int axis, const Sampling& sampling, Nearest rule);
/// The gradient of that function's x, whose axis has `size`.
Value nearest_gradient(Value gradient, int axis, const Sym& size, const Sampling& sampling, Nearest rule);

enum class Filter : uint8_t { linear, cubic };

/// The usual parameter `a` of Keys' cubic, as in PyTorch and OpenCV.
constexpr double cubic_parameter = -0.75;

/// The weight of an element at `distance`: Keys' cubic with its parameter `a`, or the triangle.
Value filter_weight(Value distance, Filter filter, double a);

/// The derivative of the cubic, at a distance of at most 2.
Value cubic_derivative(Value distance, double a);

struct Interpolation {
  Filter filter = Filter::linear;
  double a = cubic_parameter;
  bool excludes_outside = false;   ///< taps beyond the ends are dropped, instead of repeating the end
  std::optional<Value> stretch{};  ///< widens the filter by this factor, which is at least 1
  Sym reach = 1;                   ///< a whole number that is no less than `stretch`
};

/// x along `axis` at a vector of positions, which have its type.
Value interpolate(Value x, int axis, Value positions, const Interpolation& how);

/// Linear or cubic, from the two or four nearest elements.
Value resize_smooth(Value x, int axis, const Sampling& sampling, Filter filter);
/// The gradient of that function's x, whose axis has `size`.
Value smooth_gradient(Value gradient, int axis, const Sym& size, const Sampling& sampling, Filter filter);
/// The mean over the interval that each result covers, which is at least one element long.
Value shrink_by_area(Value x, int axis, const Sampling& sampling);
/// From the first two elements of that interval.
Value grow_by_area(Value x, int axis, const Sampling& sampling);
/// When it shrinks, the filter is widened so that every element counts.
Value resize_antialiased(Value x, int axis, const Sampling& sampling, Filter filter);
/// The gradient of that function's x, whose axis has `size`.
Value antialiased_gradient(Value gradient, int axis, const Sym& size, const Sampling& sampling,
                           Filter filter);

}  // namespace strop::ops
