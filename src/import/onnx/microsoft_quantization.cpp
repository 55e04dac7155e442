#include "import/onnx/quantization.h"

// The operators that ONNX Runtime's quantizers emit, and those that its optimiser fuses them into.

namespace strop::onnx {
namespace {

using namespace ops;

Translation unary(const char* type) {
  return [type](const Call& c) {
    const bool are_last = c.flag("channels_last");
    const Value x = real_input(c, 0, 1, 2);
    Call plain = c;
    plain.opset = c.integer("opset", c.opset);
    const Value result = as_operator(plain, type, {are_last ? move_axis(x, -1, 1) : x});
    return requantized(c, are_last ? move_axis(result, 1, -1) : result, 3, 4);
  };
}

Translation binary(const char* type) {
  return [type](const Call& c) {
    return requantized(c, as_operator(c, type, {real_input(c, 0, 1, 2), real_input(c, 3, 4, 5)}), 6, 7);
  };
}

Value joined_parts(const Call& c) {
  Items parts;
  for (size_t n = 2; n < c.inputs.size(); n += 3) parts.emplace_back(real_input(c, n, n + 1, n + 2));
  return requantized(c, as_operator(c, "Concat", parts), 0, 1, 2);
}

Value general_matmul(const Call& c) {
  Items inputs{real_input(c, 0, 1, 2), real_input(c, 3, 4, 5, c.flag("transB") ? 0 : 1)};
  if (c.has_input(6))
    inputs.emplace_back(cast(c.input(6), DType::float32) * float_scale(c, 1) * float_scale(c, 4) *
                        c.real("alpha", 1));
  const Value result = as_operator(c, "Gemm", inputs);
  return c.has_input(7) ? requantized(c, result, 7, 8) : result;
}

Value after_quantizing(Value x) {
  const Quantization how = range_of_tensor(x);
  return dequantize(quantize(x, how), how);
}

Value biased_product(const Call& c, Value a, Value b, size_t bias) {
  const Value result = as_operator(c, "MatMul", {a, b});
  return c.has_input(bias) ? result + c.input(bias) : result;
}

Item as_given(const Call& c, size_t position) { return c.has_input(position) ? c.inputs[position] : Item(); }

Items attention(const Call& c) {
  return as_operator_with_results(
      c, "com.microsoft.Attention",
      {real_input(c, 0, 3, 6), real_input(c, 1, 4, 7), as_given(c, 2), as_given(c, 5), as_given(c, 8)});
}

Items embedding_normalization(const Call& c) {
  Items inputs{c.input(0), as_given(c, 1)};
  // The three tables, the gain and the bias have their scales from input 8 on, and zero points from 13 on.
  for (size_t n = 2; n < 7; ++n) inputs.push_back(c.has_input(n) ? real_input(c, n, n + 6, n + 11) : Item());
  inputs.push_back(as_given(c, 7));
  return as_operator_with_results(c, "com.microsoft.EmbedLayerNormalization", inputs);
}

/// Its weights are [direction, input, gates], with scales for each direction or for each of its gates. They
/// stay narrow, but the states are not quantized, which ONNX Runtime does anew in each step.
Items recurrent_layer(const Call& c) {
  const auto weights = [&](size_t position, size_t scale) {
    const Value codes = c.input(position, 3);
    const auto spread = [&](Value x) {
      return reshape(x, {codes.size(0), 1, x.rank() == 2 ? x.size(1) : 1});
    };
    return transpose(dequantize(codes, {spread(c.input(scale)), spread(c.input(scale + 1))}), 1, 2);
  };
  Items inputs{c.input(0), weights(1, 8), weights(2, 10)};
  for (size_t n = 3; n < 8; ++n) inputs.push_back(as_given(c, n));
  return as_operator_with_results(c, "LSTM", inputs);
}

int field_bits(const Call& c) {
  const int64_t bits = c.integer("bits", 4);
  require<Unsupported>(bits == 2 || bits == 4 || bits == 8, "{} bits are not implemented", bits);
  return static_cast<int>(bits);
}

/// The middle code if there are none.
Value packed_zero_points(const Call& c, size_t position, Value scales) {
  const int bits = field_bits(c);
  if (!c.has_input(position)) return full(c.graph, {}, literal(DType::uint8, 1 << (bits - 1)));
  Shape shape = scales.shape();
  shape.back() = ceil_div(scales.size(-1), 8 / bits);
  return unpack_fields(reshape(c.input(position), shape), bits, scales.size(-1), DType::uint8);
}

/// The weights are [column, block, bytes of a block]. The data is never quantized, whatever the accuracy
/// level.
Value blocked_matmul(const Call& c) {
  require<Unsupported>(c.integer("weight_prepacked", 0) == 0, "prepacked weights are not implemented");
  const int bits = field_bits(c);
  const int64_t block = c.count("block_size");
  const int64_t depth = c.count("K");
  const Value scales = reshape(c.input(2), {c.count("N"), ceil_div(depth, block)});
  const Sym padded = scales.size(1) * block;
  const Value bytes = reshape(c.input(1), {scales.size(0), ceil_div(padded, 8 / bits)});
  const Value codes = slice(unpack_fields(bytes, bits, padded, DType::uint8), 1, 0, depth, 1);
  const auto spread = [&](Value x) {
    if (!c.has_input(4) || x.rank() == 0) return spread_along(x, codes, 1, block);
    return take(x, 1, {slice(c.input(4, 1), 0, 0, depth, 1)},
                Negative::is_error);  // each input names its block
  };
  const Value weights =
      c.has_input(3) && is_float(c.input(3).dtype())
          ? (cast(codes, DType::float32) - spread(reshape(c.input(3), scales.shape()))) * spread(scales)
          : dequantize(codes, {spread(scales), spread(packed_zero_points(c, 3, scales))});
  return biased_product(c, c.input(0), transpose(weights, 0, 1), 5);
}

/// A table of uint8 has its codes packed along its last axis, and one of four-bit integers comes unpacked.
Value blocked_gather(const Call& c) {
  const Value scales = c.input(2);
  const Scalar made = c.input(0).node().body;
  const bool is_unpacked =
      made && made->op != Op::literal && !lies_within(bounds_of(DType::uint8), bounds_of(made));
  const bool is_packed = c.input(0).dtype() == DType::uint8 && !is_unpacked;
  const Value codes = is_packed ? unpack_fields(c.input(0), field_bits(c),
                                                c.input(0).size(-1) * (8 / field_bits(c)), DType::uint8)
                                : c.input(0);
  const Value zero = is_packed ? packed_zero_points(c, 3, scales) : zero_point(c, 3, codes.dtype());
  const auto rows = [&](Value x) {
    if (x.rank() == 0) return x;
    return take(x, c.integer("gather_axis", 0), {c.input(1)}, Negative::counts_from_end);
  };
  const auto spread = [&](Value x) {
    return rows(spread_along(x, codes, c.integer("quantize_axis", 1), c.count("block_size", 128)));
  };
  return cast(dequantize(rows(codes), {spread(scales), spread(zero)}), scales.dtype());
}

}  // namespace

void add_microsoft_quantization(Table& t) {
  const auto add = [&](const std::string& name, Translation translation) {
    t["com.microsoft." + name] = std::move(translation);
  };
  for (const char* type : {"QuantizeLinear", "DequantizeLinear"}) add(type, t.at(type));
  for (const char* type : {"Add", "Mul"}) add(std::string("QLinear") + type, binary(type));
  for (const char* type : {"LeakyRelu", "Sigmoid", "Softmax", "AveragePool", "GlobalAveragePool"})
    add(std::string("QLinear") + type, unary(type));
  add("QLinearConcat", joined_parts);
  add("QLinearWhere", [](const Call& c) {
    return requantized(
        c, as_operator(c, "Where", {c.input(0), real_input(c, 1, 2, 3), real_input(c, 4, 5, 6)}), 7, 8, 1);
  });
  add("QGemm", general_matmul);
  add("MatMulIntegerToFloat", [](const Call& c) {
    const Value sums = as_operator(c, "MatMul", {real_input(c, 0, 2, 4, -2), real_input(c, 1, 3, 5)});
    return as_result(c, c.has_input(6) ? sums + widened_input(c, 6) : sums, c.input(2).dtype());
  });
  add("DynamicQuantizeMatMul", [](const Call& c) {
    return biased_product(c, after_quantizing(c.input(0)), real_input(c, 1, 2, 3), 4);
  });
  add("QAttention", attention);
  add("QEmbedLayerNormalization", embedding_normalization);
  add("DynamicQuantizeLSTM", recurrent_layer);
  add("MatMulNBits", in_float32(blocked_matmul));
  add("GatherBlockQuantized", blocked_gather);
}

}  // namespace strop::onnx
