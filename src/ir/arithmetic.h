#pragma once

#include <array>

#include "ir/scalar.h"

// What each scalar operation means. Floats are computed in float64; integers wrap.

namespace strop {

/// Any operation from `bits` on, over operands of type `dtype`. Integer division by zero throws.
Number compute(Op op, DType dtype, const std::array<Number, 3>& operands);

/// A function of `runtime/functions.h`. One of a single operand ignores `b`.
double compute(std::string_view function, double a, double b);

/// The result of `bits`: int32 for float32, int64 for float64, and the reverse.
DType type_with_same_bits(DType dtype);

/// Floats round to the nearest, and integers wrap. A float that is NaN or out of range becomes the least
/// integer, as on x86.
Number convert(Number value, DType from, DType to);

/// One element of a tensor's memory, which need not be aligned.
Number read_element(const void* data, DType dtype, int64_t position);
void write_element(void* data, DType dtype, int64_t position, Number value);

}  // namespace strop
