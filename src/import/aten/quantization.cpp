#include "import/aten/table.h"
#include "ops/assertion.h"

// The operators of PyTorch's export flow for quantized models, and those of torchao's tensors.

namespace strop::aten {
namespace {

using namespace ops;

/// Shapes scales or zero points so that they broadcast against the input.
using Spread = std::function<Value(const Call&, Value parameters)>;

Value for_all(const Call& /*c*/, Value parameter) { return reshape(parameter, {}); }
Value for_channels(const Call& c, Value parameters) {
  return spread_along(reshape(parameters, {-1}), c.tensor("input"), c.integer("axis"));
}
Value for_tokens(const Call& /*c*/, Value parameters) { return parameters; }

Value for_blocks(Value x, Value parameters, const Shape& blocks) {
  require(length(blocks) == x.rank(), "quantization: it needs a block's size for each axis");
  Shape counts;
  Shape shape;
  for (int n = 0; n < x.rank(); ++n) {
    counts.push_back(blocks[n] == x.size(n) ? 1 : x.size(n) / blocks[n]);
    shape.push_back(counts.back() == 1 ? 1 : x.size(n));
    unify(*x.graph, counts.back() * blocks[n], x.size(n),
          "quantization: the blocks do not divide the tensor");
  }
  const Value each = reshape(parameters, counts);
  return map(*x.graph, shape, [&](Index i) {
    for (int n = 0; n < x.rank(); ++n) i[n] = i[n] / blocks[n];
    return each(i);
  });
}

Value for_given_blocks(const Call& c, Value parameters) {
  return for_blocks(c.tensor("input"), parameters, c.sizes("block_size"));
}

Value for_groups(const Call& c, Value parameters) {
  const Value x = c.tensor("input");
  Shape blocks(x.rank(), 1);
  blocks.back() = min(c.size("group_size"), x.size(-1));
  return for_blocks(x, parameters, blocks);
}

// The operators that have many scales and zero points name them in the plural.
const char* scale_name(const Call& c) { return c.has("scales") ? "scales" : "scale"; }
const char* zero_point_name(const Call& c) { return c.has("scales") ? "zero_points" : "zero_point"; }

Value zero_point(const Call& c, DType dtype, const Spread& spread) {
  const char* name = zero_point_name(c);
  return c.has(name) ? spread(c, c.operand(name, dtype)) : full(c.graph, {}, literal(dtype, 0.0));
}

/// PyTorch multiplies by the scale's inverse, which it computes in the scale's own type.
Translation quantizing(const Spread& spread) {
  return [spread](const Call& c) {
    const char* name = scale_name(c);
    const Value scale = c.varies(name) ? c.tensor(name) : c.operand(name, DType::float64);
    require<Unsupported>(!is_half(scale.dtype()), "a scale of {} is not implemented", name_of(scale.dtype()));
    const Interval all = bounds_of(c.result.dtype);
    const Interval codes{c.has("quant_min") ? c.integer("quant_min") : all.min,
                         c.has("quant_max") ? c.integer("quant_max") : all.max};
    const Value inverse = as_parameter(spread(c, cast(1 / scale, DType::float32)));
    return codes_for(cast(c.tensor("input"), DType::float32) * inverse, zero_point(c, c.result.dtype, spread),
                     codes);
  };
}

/// Four-bit codes come in whole bytes, and only their stated range shows that they can be packed.
Value codes_in(const Call& c) {
  const Value bytes = c.tensor("input");
  if (size_of(bytes.dtype()) != 1 || !c.has("quant_min") || !c.has("quant_max") || c.varies("quant_min"))
    return bytes;
  const bool are_nibbles =
      lies_within({c.integer("quant_min"), c.integer("quant_max")}, nibble_of(bytes.dtype()));
  return are_nibbles ? map(c.graph, bytes.shape(),
                           [&](const Index& i) { return low_bits(bytes(i), 4, bytes.dtype()); })
                     : bytes;
}

Translation dequantizing(const Spread& spread) {
  return [spread](const Call& c) {
    const Value codes = codes_in(c);
    require<Unsupported>(c.result.dtype != DType::float64, "a result of float64 is not implemented");
    return dequantize(
        codes, {spread(c, c.operand(scale_name(c), DType::float32)), zero_point(c, codes.dtype(), spread)});
  };
}

/// The scale in float64 and the zero point in int64, as PyTorch's observers choose them.
Values chosen_range(const Call& c) {
  const Value x = c.wide("input");
  const auto first = static_cast<double>(c.integer("quant_min"));
  const auto last = static_cast<double>(c.integer("quant_max"));
  const Value low = minimum(reduce(Op::min, x, all_axes(x), KeepDims::no), number_like(x, 0));
  const Value high = maximum(reduce(Op::max, x, all_axes(x), KeepDims::no), number_like(x, 0));
  const Value scale = maximum((high - low) / (last - first), number_like(x, c.real("eps")));
  const Value zero =
      clamp(-round(low / scale, Rounding::to_even) + first, number_like(x, first), number_like(x, last));
  return std::vector{cast(scale, DType::float64), cast(zero, DType::int64)};
}

/// The values that the codes stand for, and where none was clamped.
Translation faking(const Spread& spread) {
  return [spread](const Call& given) {
    Call c = given;
    c.arguments["input"] = c.arguments.at("self");
    const Value x = c.wide("input");
    require<Unsupported>(x.dtype() == DType::float32, "float64 is not implemented");
    require<Unsupported>(!c.varies("zero_point") || !is_float(c.tensor("zero_point").dtype()),
                         "zero points that are floats are not implemented");
    const Value scale = spread(c, c.operand("scale", DType::float32));
    const Value low = c.operand("quant_min", DType::float32);
    const Value high = c.operand("quant_max", DType::float32);
    const Value given_zero = spread(c, c.operand("zero_point", DType::float32));
    const Value zero = checked(given_zero, less_equal(low, given_zero) & less_equal(given_zero, high));
    const Value code = round(x * (1 / scale), Rounding::to_even) + zero;
    const Value result = (where(less(low, code), minimum(code, high), low) - zero) * scale;
    const Value is_inside = less_equal(low, code) & less_equal(code, high);
    if (!c.has("fake_quant_enabled")) return Values(std::vector{result, is_inside});
    const Value is_off = equal(reshape(c.tensor("fake_quant_enabled"), {}), 0);
    return Values(std::vector{where(is_off, x, result), is_off | is_inside});
  };
}

}  // namespace

void add_quantization(Table& t) {
  add(t,
      {"fake_quantize_per_tensor_affine_cachemask.default",
       "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default"},
      faking(for_all));
  add(t, {"fake_quantize_per_channel_affine_cachemask.default"}, faking(for_channels));
  const auto add_pair = [&](const std::string& library, const std::string& name, const Spread& spread) {
    t[library + ".quantize_" + name] = quantizing(spread);
    t[library + ".dequantize_" + name] = dequantizing(spread);
  };
  const std::string decomposed = "quantized_decomposed";
  add_pair(decomposed, "per_tensor.default", for_all);
  add_pair(decomposed, "per_tensor.tensor", for_all);
  add_pair(decomposed, "per_channel.default", for_channels);
  add_pair(decomposed, "per_token.default", for_tokens);
  add_pair(decomposed, "per_channel_group.default", for_groups);
  add_pair("torchao", "affine.default", for_given_blocks);
  t[decomposed + ".choose_qparams.tensor"] = chosen_range;
  add(t, {"_int_mm.default"},
      [](const Call& c) { return matmul(widen(c.tensor("self")), widen(c.tensor("mat2"))); });
  add(t, {"_weight_int8pack_mm.default"}, [](const Call& c) {
    return linear(c.wide("self"), cast(c.tensor("mat2"), DType::float32), std::nullopt) * c.wide("scales");
  });
}

}  // namespace strop::aten
