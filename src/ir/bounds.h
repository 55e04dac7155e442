#pragma once

#include "ir/scalar.h"

// Which values a short integer can have, and so how few bits can hold it.

namespace strop {

/// Whether it is an integer type that is held as int32.
inline bool has_bounds(DType dtype) { return widened(dtype) == DType::int32; }

/// For a type without bounds, these give an interval that fits no short integer.
Interval bounds_of(DType dtype);
Interval bounds_of(const Scalar& x);

/// What four bits hold, with or without the sign that this type has.
inline Interval nibble_of(DType dtype) { return is_unsigned(dtype) ? Interval{0, 15} : Interval{-8, 7}; }

inline bool lies_within(const Interval& inner, const Interval& outer) {
  return inner.min >= outer.min && inner.max <= outer.max;
}
inline bool fits(const Scalar& x, DType dtype) { return lies_within(bounds_of(x), bounds_of(dtype)); }
inline int64_t magnitude_of(const Interval& bounds) { return std::max(-bounds.min, bounds.max); }

/// The float32 scale at which `magnitude` is quantized to `code`. It is never zero. For an infinite magnitude
/// it is NaN, so that the results show that the codes mean nothing.
Scalar scale_for(const Scalar& magnitude, int code);

/// Two such weights times unsigned bytes sum to what int16 holds.
constexpr int64_t largest_int7 = 64;
inline bool is_int7(const Scalar& x) { return lies_within(bounds_of(x), {-largest_int7, largest_int7}); }

/// The lowest `bits` of a short integer, as a value of `dtype` with or without a sign.
Scalar low_bits(const Scalar& x, int bits, DType dtype);

/// The same value without the casts that widen it, also within a `when` that pads with zeros.
Scalar unwidened(const Scalar& x);

}  // namespace strop
