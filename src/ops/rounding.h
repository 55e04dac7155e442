#pragma once

#include "ops/value.h"

// Whole parts, quotients and remainders, and a number's bits.

namespace strop::ops {

enum class Rounding : uint8_t { down, up, to_zero, to_even };

/// An integer stays as it is.
Value round(Value x, Rounding rounding);

/// `rounding` is down, as in Python, or to_zero, as in C.
Value quotient(Value a, Value b, Rounding rounding);
Value remainder(Value a, Value b, Rounding rounding);

/// -1, 0 or 1, and 0 for NaN.
Value sign(Value x);
/// True also for -0.0.
Value sign_bit(Value x);

/// With the same bits, in a type of the same size.
Value reinterpret(Value x, DType dtype);

/// By shift_left or shift_right. A count that is negative or too large shifts every bit out.
Value shift(Op direction, Value x, Value count);

}  // namespace strop::ops
