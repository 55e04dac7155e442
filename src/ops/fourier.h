#pragma once

#include "ops/complex.h"
#include "ops/counted.h"

// Discrete Fourier transforms along the last axis, with exp(sign × 2πi jk/n) and no scaling.

namespace strop::ops {

/// The first `count` terms. A dynamic length needs `read`.
Complex fourier_transform(const Complex& x, const Sym& count, int sign, const ReadSize& read);

/// The real signal of length n whose spectrum begins with `half`, which is cut or padded as that needs.
Value signal_of(const Complex& half, const Sym& n, const ReadSize& read);

/// Cut, or padded with zeros.
Value with_last_size(Value x, const Sym& size);

}  // namespace strop::ops
