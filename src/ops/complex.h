#pragma once

#include "ops/value.h"

// A complex tensor is two real ones.

namespace strop::ops {

struct Complex {
  Value real;
  std::optional<Value> imaginary{};  ///< zero if it is absent

  Value imaginary_or_zeros() const;
};

Complex each_part(const Complex& x, const std::function<Value(Value)>& change);

/// From a last axis that holds the real part and perhaps the imaginary one, and back.
Complex from_pairs(Value pairs);
Value to_pairs(const Complex& x);

/// `multiply` is that of the parts: element by element, or a matmul.
Complex product_of(const Complex& a, const Complex& b, const std::function<Value(Value, Value)>& multiply);
Complex operator*(const Complex& a, const Complex& b);
Complex operator/(const Complex& a, const Complex& b);
Complex conjugate(const Complex& x);
/// e^(i × angle).
Complex phasor(Value angle);
/// exp(sign × 2πi k / period), for whole k below the period.
Complex root_of_unity(Value k, const Sym& period, int sign, DType dtype);
Value magnitude(const Complex& x);
Value angle(const Complex& x);

}  // namespace strop::ops
