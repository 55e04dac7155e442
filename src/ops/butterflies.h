#pragma once

#include "ops/complex.h"

// A Fourier transform whose vectors run across its rows, as along an image's columns. It transposes nothing.

namespace strop::ops {

/// Along the last axis, with exp(sign × 2πi jk/n). Nothing unless that axis lies far enough out in memory,
/// and its length is a product of small primes.
std::optional<Complex> transform_by_butterflies(const Complex& x, int sign);

}  // namespace strop::ops
