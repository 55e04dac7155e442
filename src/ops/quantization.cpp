#include "ops/quantization.h"

#include "base/error.h"
#include "ops/constant_folding.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// What lies between a byte as int8 and as uint8.
constexpr int64_t half_a_byte = 128;

void require_codes(std::string_view op, DType dtype) {
  require<Unsupported>(has_bounds(dtype), "{} is not implemented for {}", op, name_of(dtype));
}

/// A zero point of 0 or ±128 stays a literal, since it then saves work. Any other becomes a parameter.
Value zero_parameter(Value zero) {
  const std::optional<Scalar> folded = folded_scalar(zero);
  return folded && (*folded)->value.integer % half_a_byte == 0 ? full(*zero.graph, {}, *folded)
                                                               : as_parameter(zero);
}

Scalar saturate(const Scalar& steps, const Scalar& low, const Scalar& high) {
  return apply(Op::saturate, {steps, strop::cast(low, DType::float32), strop::cast(high, DType::float32)});
}

}  // namespace

Value as_parameter(Value number) {
  const std::optional<Scalar> folded = folded_scalar(number);
  if (!folded) return number;
  return {
      number.graph,
      number.graph->add({.kind = NodeKind::constant, .dtype = number.dtype(), .values = {(*folded)->value}})};
}

Value codes_for(Value steps, Value zero, const Interval& codes) {
  require_codes("quantize", zero.dtype());
  require(codes.min <= codes.max && lies_within(codes, bounds_of(zero.dtype())),
          "quantize: {} has no codes from {} to {}", name_of(zero.dtype()), codes.min, codes.max);
  require<Unsupported>(magnitude_of(codes) <= UINT16_MAX,
                       "quantize is not implemented for more than 16 bits");
  return elementwise("quantize", {cast(steps, DType::float32), zero_parameter(zero)}, [&](const Elements& e) {
    const Scalar offset = strop::widen(e[1]);
    return strop::cast(
        saturate(e[0], whole_number(codes.min) - offset, whole_number(codes.max) - offset) + offset,
        zero.dtype());
  });
}

Value quantize(Value x, const Quantization& how) {
  return codes_for(cast(x, DType::float32) / as_parameter(cast(how.scale, DType::float32)), how.zero,
                   bounds_of(how.zero.dtype()));
}

/// Signed bytes go by way of unsigned ones, which are what the widest instruction multiplies. So whichever of
/// the two forms is stored serves all readers.
Value centred(Value codes, Value zero) {
  require_codes("dequantize", codes.dtype());
  require(zero.dtype() == codes.dtype(), "dequantize: the codes are {}, but their zero point is {}",
          name_of(codes.dtype()), name_of(zero.dtype()));
  const bool fits_nibble =
      codes.node().is_map() && lies_within(bounds_of(codes.node().body), nibble_of(DType::int8));
  const Scalar shift = whole_number(codes.dtype() == DType::int8 && !fits_nibble ? half_a_byte : 0);
  const DType dtype = size_of(codes.dtype()) == 1 ? DType::int16 : DType::int32;
  if (!is_zero(shift)) {
    codes = elementwise("dequantize", {codes}, [&](const Elements& e) {
      return strop::cast(strop::widen(e[0]) + shift, DType::uint8);
    });
  }
  return elementwise("dequantize", {codes, zero_parameter(zero)}, [&](const Elements& e) {
    return strop::cast(strop::widen(e[0]) - shift - strop::widen(e[1]), dtype);
  });
}

Value dequantize(Value codes, const Quantization& how) {
  const Value steps = centred(codes, how.zero);
  const Value result =
      elementwise("dequantize", {steps, as_parameter(cast(how.scale, DType::float32))},
                  [](const Elements& e) { return strop::cast(e[0], DType::float32) * e[1]; });
  require(result.rank() == codes.rank(), "dequantize: its scales have more axes than its codes");
  return result;
}

Value spread_along(Value parameters, Value x, int64_t axis, int64_t block) {
  Graph& graph = *x.graph;
  if (product(parameters.shape()) == 1) return reshape(parameters, {});
  const int along = resolve_axis("quantization", axis, x.rank());
  const std::string complaint =
      fmt::format("scales or zero points of shape {} do not suit axis {} of shape {}",
                  graph.describe(parameters.shape()), along, graph.describe(x.shape()));
  require(block >= 0 && block <= largest_size, "quantization: a block cannot have size {}", block);
  require(parameters.rank() == (block == 0 ? 1 : x.rank()), "{}", complaint);
  if (block == 0) {
    Shape shape(x.rank() - along, 1);
    shape[0] = unify(graph, parameters.size(0), x.size(along), complaint);
    return map(graph, shape, [&](const Index& i) { return parameters({i[0]}); });
  }
  for (int n = 0; n < x.rank(); ++n)
    unify(graph, parameters.size(n), n == along ? ceil_div(x.size(n), block) : x.size(n), complaint);
  return map(graph, x.shape(), [&](Index i) {
    i[along] = i[along] / block;
    return parameters(i);
  });
}

Quantization range_of_tensor(Value x) {
  const Value none = number_like(x, 0);
  const Value low = minimum(reduce(Op::min, x, all_axes(x), KeepDims::no), none);
  const Value span = maximum(reduce(Op::max, x, all_axes(x), KeepDims::no), none) - low;
  const Value scale = where(equal(span, 0), number_like(x, 1), span / UINT8_MAX);
  return {scale, quantize(-low, {scale, full(*x.graph, {}, literal(DType::uint8, 0.0))})};
}

Value unpack_fields(Value bytes, int bits, const Sym& count, DType dtype) {
  const int fields = 8 / bits;
  unify(*bytes.graph, bytes.size(-1), ceil_div(count, fields),
        fmt::format("shape {} does not hold {} values of {} bits in a row",
                    bytes.graph->describe(bytes.shape()), bytes.graph->describe(count), bits));
  Shape shape = bytes.shape();
  shape.back() = count;
  return map(*bytes.graph, shape, [&](Index i) {
    const Scalar lowest_bit = strop::cast(index_value(i.back() % fields * bits), DType::int32);
    i.back() = i.back() / fields;
    return low_bits(apply(Op::shift_right, {strop::widen(bytes(i)), lowest_bit}), bits, dtype);
  });
}

}  // namespace strop::ops
