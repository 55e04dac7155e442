#pragma once

#include "ir/bounds.h"
#include "ops/value.h"

// A quantized tensor holds codes, which stand for (code - zero) × scale. These are plain maps:
// `narrow_products` finds the contractions between them, and makes those sum integers.

namespace strop::ops {

/// Both broadcast against the tensor. The codes have the type of `zero`.
struct Quantization {
  Value scale;
  Value zero;
};

/// Ties go to the even code, and NaN to the lowest.
Value quantize(Value x, const Quantization& how);
/// The same for x / scale, which the caller has computed, and for a part of the type's codes.
Value codes_for(Value steps, Value zero, const Interval& codes);
/// In float32.
Value dequantize(Value codes, const Quantization& how);
/// code - zero, as int16 for bytes and otherwise as int32.
Value centred(Value codes, Value zero);

/// A scale that is one constant, as a tensor. Layers that differ only in such numbers then share kernels.
Value as_parameter(Value number);
/// Parameters that are one for all of x, one for each position along `axis`, or with x's rank one for each
/// `block` positions, in a shape that broadcasts against x.
Value spread_along(Value parameters, Value x, int64_t axis, int64_t block = 0);

/// uint8 codes that span x and zero.
Quantization range_of_tensor(Value x);

/// `count` fields of `bits` bits from the last axis of `bytes`, lowest first, as uint8 or int8.
Value unpack_fields(Value bytes, int bits, const Sym& count, DType dtype);

}  // namespace strop::ops
