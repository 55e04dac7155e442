#pragma once

#include "import/onnx/call.h"

// A quantized operator is the float one, between dequantizing its inputs and quantizing its result. Arguments
// of type size_t are positions of inputs.

namespace strop::onnx {

/// Zero if it is absent.
Value zero_point(const Call& c, size_t position, DType dtype);
Value float_scale(const Call& c, size_t position);
/// Scales or zero points, so that they broadcast against x. A vector runs along `axis`.
Value for_tensor(const Call& c, Value parameters, Value x, int64_t axis);

/// The input `codes`, dequantized.
Value real_input(const Call& c, size_t codes, size_t scale, size_t zero, int64_t axis = -1);
/// Without a zero point, the codes have the type of input `like`.
Value requantized(const Call& c, Value x, size_t scale, size_t zero, size_t like = 0);

}  // namespace strop::onnx
