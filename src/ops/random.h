#pragma once

#include "ops/value.h"

// Counter-based random numbers: an element is a hash of the seed, the stream and its own position. So it is
// the same under any schedule and any number of threads, and it fuses like any other map.

namespace strop::ops {

struct RandomSource {
  Value seed;          ///< one int64
  int64_t stream = 0;  ///< differs for each use of the seed
};

/// Any int64 that is not negative.
Value random_bits(const RandomSource& source, const Shape& shape);
/// In [0, 1), and exactly representable in `dtype`. The result has the widened type.
Value random_uniform(const RandomSource& source, const Shape& shape, DType dtype);
Value random_normal(const RandomSource& source, const Shape& shape, DType dtype);

/// What dropout multiplies the element at `position` by: 0, or 1 / (1 - probability).
Scalar dropout_factor(const RandomSource& source, const Sym& position, double probability, DType dtype);

/// The result, and which elements were kept.
std::vector<Value> dropout(const RandomSource& source, Value x, double probability);

}  // namespace strop::ops
