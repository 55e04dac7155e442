#include <cfloat>
#include <cmath>

#include "import/onnx/call.h"
#include "import/onnx/tensors.h"

// Operators on each element.

namespace strop::onnx {
namespace {

using namespace ops;

Translation unary(Op op) {
  return [op](const Call& c) { return pointwise(op, {c.input(0)}); };
}

Translation unary(Value (*function)(Value)) {
  return in_float32([function](const Call& c) { return function(c.input(0)); });
}

/// One that has attributes.
Translation unary_with(std::function<Value(Value, const Call&)> formula) {
  return in_float32([formula = std::move(formula)](const Call& c) { return formula(c.input(0), c); });
}

Translation binary(std::function<Value(Value, Value, const Call&)> formula) {
  return [formula = std::move(formula)](const Call& c) {
    const std::vector<Value> x = c.flow.aligned({c.input(0), c.input(1)});
    return formula(x[0], x[1], c);
  };
}

Translation binary(Op op) {
  return binary([op](Value a, Value b, const Call&) { return pointwise(op, {a, b}); });
}

Translation swapped(Op op) {
  return binary([op](Value a, Value b, const Call&) { return pointwise(op, {b, a}); });
}

/// Combines any number of inputs from the left.
Value folded(Op op, const Call& c) {
  const std::vector<Value> all = c.aligned_inputs();
  return std::accumulate(all.begin() + 1, all.end(), all[0],
                         [op](Value a, Value b) { return pointwise(op, {a, b}); });
}

/// A bound of shape [1] adds no axis to a scalar, and one that is NaN bounds nothing.
std::optional<Value> clip_bound(const Call& c, size_t position, double none) {
  if (!c.has_input(position)) return std::nullopt;
  const Sym count = product(c.input(position).shape());
  const Value bound = count.is_constant() && count != 1 ? c.input(position) : c.single(position);
  return is_float(bound.dtype()) ? where(equal(bound, bound), bound, none) : bound;
}

Value cast_to(const Call& c, int64_t element_type) {
  if (is_float8(element_type)) return round_to_float8(c.input(0), element_type, c.flag("saturate", true));
  return converted(c, c.input(0), dtype_of(element_type));
}

Value clip(const Call& c) {
  const Value x = c.input(0);
  if (c.opset >= 11) return clamp(x, clip_bound(c, 1, -HUGE_VAL), clip_bound(c, 2, HUGE_VAL));
  return clamp(x, number_like(x, c.real("min", -FLT_MAX)), number_like(x, c.real("max", FLT_MAX)));
}

Value raised(Value x, Value exponent, const Call& /*c*/) {
  const std::optional<Scalar> known =
      exponent.rank() <= x.rank() ? folded_scalar(cast(exponent, DType::float64)) : std::nullopt;
  if (known && is_float(x.dtype())) return cast(power(widen(x), (*known)->value.real), x.dtype());
  const bool is_whole = is_integer(x.dtype()) && is_integer(exponent.dtype());
  const DType common = is_whole ? DType::int64 : DType::float64;
  return cast(power(cast(x, common), cast(exponent, common)), x.dtype());
}

Value modulo(Value a, Value b, const Call& c) {
  // The remainder of a size stays an expression, so that a shape which is made from it is known.
  const auto sizes = a.dtype() == DType::int64 && a.rank() >= b.rank() ? folded_integers(a) : std::nullopt;
  const auto divisor = sizes ? folded_integers(b) : std::nullopt;
  if (sizes && divisor && sizes->size() == 1 && divisor->size() == 1 && never_negative(sizes->at(0)) &&
      never_negative(divisor->at(0) - 1))
    return full(c.graph, a.shape(), index_value(sizes->at(0) % divisor->at(0)));
  if (c.flag("fmod")) return remainder(a, b, Rounding::to_zero);
  const Value rest = remainder(a, b, Rounding::down);
  // As in Python, a zero has the sign of the divisor.
  return is_float(a.dtype()) ? where(equal(rest, 0), sign(b) * 0, rest) : rest;
}

Value is_infinite(const Call& c) {
  const auto detects = [&](const char* flag, double infinity) {
    return equal(c.input(0), c.flag(flag, true) ? infinity : NAN);  // nothing equals NaN
  };
  return detects("detect_negative", -HUGE_VAL) | detects("detect_positive", HUGE_VAL);
}

Value shrink(Value x, const Call& c) {
  const Value real = cast(x, is_float(x.dtype()) ? x.dtype() : DType::float64);
  const double bias = c.real("bias", 0);
  const double limit = c.real("lambd", 0.5);
  const Value above = where(less(number_like(real, limit), real), real - bias, 0);
  return cast(where(less(real, -limit), real + bias, above), x.dtype());
}

Value swish(Value x, const Call& c) { return x * sigmoid(x * c.real("alpha", 1)); }
Value gelu_of(Value x, const Call& c) { return gelu(x, c.text("approximate", "none")); }

void add_arithmetic(Table& t) {
  t["Add"] = binary(Op::add);
  t["Sub"] = binary(Op::sub);
  t["Mul"] = binary(Op::mul);
  t["Div"] = binary(Op::div);
  t["And"] = t["BitwiseAnd"] = binary(Op::bit_and);
  t["Or"] = t["BitwiseOr"] = binary(Op::bit_or);
  t["Xor"] = t["BitwiseXor"] = binary(Op::bit_xor);
  t["Equal"] = binary(Op::equal);
  t["Less"] = binary(Op::less);
  t["LessOrEqual"] = binary(Op::less_equal);
  t["Greater"] = swapped(Op::less);
  t["GreaterOrEqual"] = swapped(Op::less_equal);
  t["Sum"] = in_float32([](const Call& c) { return folded(Op::add, c); });
  t["Mean"] = in_float32([](const Call& c) { return folded(Op::add, c) / length(c.inputs); });
  t["Min"] = [](const Call& c) { return folded(Op::min, c); };
  t["Max"] = [](const Call& c) { return folded(Op::max, c); };
  t["Pow"] = binary(raised);
  t["Mod"] = binary(modulo);
  t["BitShift"] = binary([](Value x, Value count, const Call& c) {
    c.require_attribute("direction");
    return shift(c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::shift_left : Op::shift_right, x,
                 count);
  });
  t["BitwiseNot"] = unary([](Value x) { return x ^ cast(whole(x, -1), x.dtype()); });
  t["Not"] = unary(logical_not);
  t["Neg"] = unary(Op::neg);
  t["Abs"] = unary(Op::abs);
  t["Sign"] = unary([](Value x) { return where(is_nan(x), x, sign(x)); });
  t["Floor"] = unary([](Value x) { return round(x, Rounding::down); });
  t["Ceil"] = unary([](Value x) { return round(x, Rounding::up); });
  t["Round"] = unary([](Value x) { return round(x, Rounding::to_even); });
  t["Reciprocal"] = unary([](Value x) { return 1 / x; });
  t["IsNaN"] = unary(is_nan);
  t["IsInf"] = is_infinite;
  t["Clip"] = clip;
  t["Where"] = [](const Call& c) { return pointwise(Op::select, c.aligned_inputs()); };
  t["Cast"] = [](const Call& c) { return cast_to(c, c.integer("to")); };
  t["CastLike"] = [](const Call& c) {
    const std::optional<int64_t> float8 = float8_type_of(c.input(1));
    return float8 ? cast_to(c, *float8) : converted(c, c.input(0), c.input(1).dtype());
  };
  t["BitCast"] = [](const Call& c) { return reinterpret(c.input(0), dtype_of(c.integer("to"))); };
}

void add_functions(Table& t) {
  t["Sqrt"] = unary(Op::sqrt);
  t["Exp"] = unary(Op::exp);
  t["Erf"] = unary(Op::erf);
  t["Tanh"] = unary(Op::tanh);
  t["Sin"] = unary(Op::sin);
  t["Cos"] = unary(Op::cos);
  t["Log1p"] = unary(ops::log1p);
  t["Expm1"] = unary(ops::expm1);
  for (const std::string name : {"Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"}) {
    const std::string own = static_cast<char>(std::tolower(name[0])) + name.substr(1);
    t[name] = [own](const Call& c) { return function(own, {c.input(0)}); };
  }
}

void add_activations(Table& t) {
  t["Relu"] = [](const Call& c) { return relu(c.input(0)); };
  t["Sigmoid"] = unary(sigmoid);
  t["HardSwish"] = unary(hard_swish);
  t["Softplus"] = unary(softplus);
  t["Softsign"] = unary([](Value x) { return x / (abs(x) + 1); });
  t["Mish"] = unary([](Value x) { return x * tanh(softplus(x)); });
  t["LeakyRelu"] = unary_with([](Value x, const Call& c) { return leaky_relu(x, c.real("alpha", 0.01)); });
  t["HardSigmoid"] = unary_with(
      [](Value x, const Call& c) { return hard_sigmoid(x, c.real("alpha", 0.2), c.real("beta", 0.5)); });
  t["Elu"] = unary_with([](Value x, const Call& c) { return elu(x, c.real("alpha", 1)); });
  t["Selu"] = unary_with([](Value x, const Call& c) {
    return elu(x, c.real("alpha", 1.67326319)) * c.real("gamma", 1.05070102);
  });
  t["Celu"] = unary_with([](Value x, const Call& c) {
    return where(less(x, 0), expm1(x / c.real("alpha", 1)) * c.real("alpha", 1), x);
  });
  t["ThresholdedRelu"] = unary_with(
      [](Value x, const Call& c) { return where(less(number_like(x, c.real("alpha", 1)), x), x, 0); });
  t["Shrink"] = unary_with(shrink);
  t["Gelu"] = unary_with(gelu_of);
  t["Swish"] = unary_with(swish);
  t["GeGLU"] = unary_with([](Value x, const Call& c) { return gelu_of(x, c) * c.input(1); });
  t["SwiGLU"] = unary_with([](Value x, const Call& c) { return swish(x, c) * c.input(1); });
  t["PRelu"] = binary([](Value x, Value slope, const Call&) { return where(less(x, 0), x * slope, x); });
}

}  // namespace

void add_pointwise(Table& t) {
  add_arithmetic(t);
  add_functions(t);
  add_activations(t);
}

}  // namespace strop::onnx
