#include "import/onnx/quantization.h"

#include "import/onnx/tensors.h"

// The standard's quantized operators.

namespace strop::onnx {
namespace {

using namespace ops;

/// Without axes if it is one value, which may show only when the model runs.
Value one_or_many(const Call& c, Value parameters) {
  const Sym count = product(parameters.shape());
  return count.is_constant() || c.flow.assume(count - 2) ? parameters : reshape(parameters, {});
}

/// Inputs 1 and 2 of QuantizeLinear or DequantizeLinear.
Quantization along_axis(const Call& c, DType codes) {
  const auto spread = [&](Value parameters) {
    return spread_along(one_or_many(c, parameters), c.input(0), c.integer("axis", 1),
                        c.integer("block_size", 0));
  };
  return {spread(c.input(1)), spread(zero_point(c, 2, codes))};
}

Value quantized(const Call& c) {
  const int64_t named = c.integer("output_dtype", 0);
  if (const int64_t type = c.has_input(2) ? float8_type_of(c.input(2)).value_or(named) : named;
      is_float8(type)) {
    const Quantization how = along_axis(c, DType::float32);
    const Value steps = cast(cast(c.input(0), how.scale.dtype()) / how.scale, DType::float32);
    return round_to_float8(steps + how.zero, type, c.flag("saturate", true));
  }
  const Quantization how = along_axis(c, named != 0 ? c.dtype("output_dtype", {}) : DType::uint8);
  require<Unsupported>(is_integer(how.zero.dtype()),
                       "zero points that are computed floats are not implemented");
  const DType division = c.integer("precision", 0) != 0 ? c.dtype("precision", {}) : how.scale.dtype();
  if (!is_half(division)) return quantize(c.input(0), how);
  return codes_for(cast(c.input(0), division) / cast(how.scale, division), how.zero,
                   bounds_of(how.zero.dtype()));
}

Value dequantized(const Call& c) {
  const Quantization how = along_axis(c, c.input(0).dtype());
  const bool are_float8 = c.input(0).dtype() == DType::float32;
  return cast(
      are_float8 ? (c.input(0) - how.zero) * cast(how.scale, DType::float32) : dequantize(c.input(0), how),
      c.integer("output_dtype", 0) != 0 ? c.dtype("output_dtype", {}) : how.scale.dtype());
}

Items dynamically_quantized(const Call& c) {
  const Quantization how = range_of_tensor(c.input(0));
  return {quantize(c.input(0), how), how.scale, how.zero};
}

Value convolved(const Call& c) {
  const Value x = real_input(c, 0, 1, 2, 1);
  const Value weight = real_input(c, 3, 4, 5, 0);
  if (!c.has_input(8)) return requantized(c, as_operator(c, "Conv", {x, weight}), 6, 7);
  const Value bias = cast(c.input(8), DType::float32) * float_scale(c, 1) * float_scale(c, 4);
  return requantized(c, as_operator(c, "Conv", {x, weight, bias}), 6, 7);
}

Value integer_convolution(const Call& c) {
  const auto factor = [&](size_t position, int64_t axis) {
    const Value codes = c.input(position);
    return widen(centred(
        codes, spread_along(one_or_many(c, zero_point(c, position + 2, codes.dtype())), codes, axis)));
  };
  return as_operator(c, "Conv", {factor(0, 1), factor(1, 0)});
}

Value integer_matmul(const Call& c) {
  const auto factor = [&](size_t position, int64_t axis) {
    const Value codes = c.input(position);
    return widen(centred(codes, for_tensor(c, zero_point(c, position + 2, codes.dtype()), codes, axis)));
  };
  return as_operator(c, "MatMul", {factor(0, -2), factor(1, -1)});
}

}  // namespace

Value zero_point(const Call& c, size_t position, DType dtype) {
  return c.has_input(position) ? c.input(position) : full(c.graph, {}, literal(dtype, 0.0));
}

Value float_scale(const Call& c, size_t position) {
  return as_parameter(cast(c.input(position), DType::float32));
}

Value for_tensor(const Call& c, Value parameters, Value x, int64_t axis) {
  parameters = one_or_many(c, parameters);
  return parameters.rank() > 1 && product(parameters.shape()) != 1 ? parameters
                                                                   : spread_along(parameters, x, axis);
}

Value real_input(const Call& c, size_t codes, size_t scale, size_t zero, int64_t axis) {
  const Value x = c.input(codes);
  return dequantize(
      x, {for_tensor(c, c.input(scale), x, axis), for_tensor(c, zero_point(c, zero, x.dtype()), x, axis)});
}

Value requantized(const Call& c, Value x, size_t scale, size_t zero, size_t like) {
  return quantize(x, {c.single(scale), reshape(zero_point(c, zero, c.input(like).dtype()), {})});
}

void add_quantization(Table& t) {
  t["QuantizeLinear"] = quantized;
  t["DequantizeLinear"] = dequantized;
  t["DynamicQuantizeLinear"] = dynamically_quantized;
  t["ConvInteger"] = integer_convolution;
  t["MatMulInteger"] = integer_matmul;
  t["QLinearConv"] = convolved;
  t["QLinearMatMul"] = [](const Call& c) {
    return requantized(c, as_operator(c, "MatMul", {real_input(c, 0, 1, 2, -2), real_input(c, 3, 4, 5, -1)}),
                       6, 7);
  };
}

}  // namespace strop::onnx
