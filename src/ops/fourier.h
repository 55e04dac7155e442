#pragma once

#include "ops/complex.h"
#include "ops/counted.h"

// Discrete Fourier transforms along the last axis, with exp(sign × 2πi jk/n) and no scaling.

namespace strop::ops {

/// What a dynamic length needs of the model's flow.
struct RunTime {
  using Part = std::function<std::vector<Value>()>;
  ReadSize read;
  /// The results of the part that a boolean with no axes chooses.
  std::function<std::vector<Value>(Value condition, const Part& if_true, const Part& if_false)> branch;
};

/// The first `count` terms.
Complex fourier_transform(const Complex& x, const Sym& count, int sign, const RunTime& run_time);

/// The spectrum of a real `signal` along these axes, with no imaginary part in the terms that are their own
/// mirror images. Rounding would leave one of either sign, and so a phase of π or -π by chance.
Complex with_real_terms(const Complex& spectrum, const Shape& signal, const std::vector<int64_t>& axes);

/// The real signal of length n whose spectrum begins with `half`, which is cut or padded as that needs.
Value signal_of(const Complex& half, const Sym& n, const RunTime& run_time);

/// Cut, or padded with zeros.
Value with_last_size(Value x, const Sym& size);

}  // namespace strop::ops
