#pragma once

#include "ops/value.h"

// Eight-bit floats are a way to store numbers. The graph has them as the float32 values that they stand for.

namespace strop::ops {

struct Float8 {
  /// Which codes are no numbers.
  enum class Special : uint8_t { as_in_ieee, highest, minus_zero };
  int mantissa_bits;
  int bias;
  double largest;
  Special special;
};

/// By PyTorch's name or ONNX's, such as "float8_e4m3fn" or "float8e5m2".
std::optional<Float8> float8_named(std::string name);

/// The nearest of the format's values, as a float32. What is too large becomes the largest if it `saturates`,
/// and otherwise infinity or NaN.
Value round_to_float8(Value x, const Float8& format, bool saturates);

/// From uint8 codes, and back. Values must be the format's own.
Value decode_float8(Value codes, const Float8& format);
Value encode_float8(Value x, const Float8& format);

}  // namespace strop::ops
