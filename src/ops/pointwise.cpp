#include "ops/pointwise.h"

#include <cmath>
#include <numbers>

namespace strop::ops {

Shape broadcast_shapes(Graph& graph, std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Sym& size = result[result.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      size =
          unify(graph, size, shorter[i],
                fmt::format("{}: shapes {} and {} do not match", op, graph.describe(a), graph.describe(b)));
    }
  }
  return result;
}

Index broadcast_index(const Shape& shape, const Index& index) {
  Index result(index.end() - length(shape), index.end());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) result[i] = 0;
  }
  return result;
}

Value elementwise(std::string_view op, const std::vector<Value>& operands,
                  const std::function<Scalar(const Elements&)>& formula) {
  Graph& graph = *operands.at(0).graph;
  Shape shape;
  for (const Value x : operands) shape = broadcast_shapes(graph, op, shape, x.shape());
  return map(graph, shape, [&](const Index& i) {
    Elements elements;
    for (const Value x : operands) elements.push_back(x(broadcast_index(x.shape(), i)));
    return formula(elements);
  });
}

Value pointwise(Op op, const std::vector<Value>& operands) {
  return elementwise(name_of(op), operands, [&](const Elements& x) { return apply(op, x); });
}

Value function(std::string_view name, const std::vector<Value>& operands) {
  return elementwise(name, operands, [&](const Elements& x) { return call(name, x); });
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return map(*x.graph, x.shape(), [&](const Index& i) { return strop::cast(x(i), dtype); });
}

Value logical_not(Value x) { return equal(x, number_like(x, 0)); }
Value is_nan(Value x) { return logical_not(equal(x, x)); }
Value rsqrt(Value x) { return 1 / sqrt(x); }

Value power(Value x, double exponent) {
  constexpr double largest_exponent = 8;
  const bool is_small = exponent == std::trunc(exponent) && std::abs(exponent) <= largest_exponent;
  require<Unsupported>(is_float(x.dtype()) || (exponent >= 0 && exponent == std::trunc(exponent)),
                       "pow of integers is not implemented for the exponent {}", exponent);
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  if (!is_small) return power(x, number_like(x, exponent));
  if (exponent < 0) return power(1 / x, -exponent);
  Value result = full(*x.graph, x.shape(), literal(x.dtype(), 1.0));
  for (int i = 0; i < static_cast<int>(exponent); ++i) result = result * x;
  return result;
}

Value power(Value x, Value exponent) {
  if (is_float(x.dtype())) return function("pow", {x, exponent});
  // By repeated squaring. With a negative exponent, only a base of ±1 leaves anything but 0.
  return elementwise("pow", {x, exponent}, [&](const Elements& e) {
    const auto number = [&](double value) { return literal(x.dtype(), value); };
    Scalar result = number(1);
    Scalar square = e[0];
    for (int bit = 0; bit < 8 * size_of(x.dtype()); ++bit, square = square * square) {
      const Scalar is_set = apply(Op::bit_and, {apply(Op::shift_right, {e[1], number(bit)}), number(1)});
      result = result * apply(Op::select, {strop::cast(is_set, DType::boolean), square, number(1)});
    }
    const Scalar is_unit = apply(Op::equal, {apply(Op::abs, {e[0]}), number(1)});
    const Scalar survives = apply(Op::bit_or, {apply(Op::less_equal, {number(0), e[1]}), is_unit});
    return apply(Op::select, {survives, result, number(0)});
  });
}

/// The quotient makes up for what rounding 1 + x lost.
Value log1p(Value x) {
  if (x.dtype() == DType::float64) return function("log1p", {x});
  const Value sum = x + 1;
  const Value is_exact = equal(sum, number_like(x, 1)) | equal(sum, number_like(x, HUGE_VAL));
  return where(is_exact, x, log(sum) * (x / (sum + -1)));
}

/// Near zero, where subtracting 1 would cancel, it is 2t / (1 - t) with t = tanh(x / 2).
Value expm1(Value x) {
  if (x.dtype() == DType::float64) return function("expm1", {x});
  const Value t = tanh(x * 0.5);
  return where(less(abs(x), number_like(x, 0.5)), t * 2 / (-t + 1), exp(x) + -1);
}

Value clamp(Value x, std::optional<Value> low, std::optional<Value> high) {
  if (low) x = maximum(x, *low);
  return high ? minimum(x, *high) : x;
}

Value relu(Value x) { return clamp(x, number_like(x, 0), std::nullopt); }
Value leaky_relu(Value x, double slope) { return where(less(x, 0), x * slope, x); }
Value elu(Value x, double alpha) { return where(less(x, 0), expm1(x) * alpha, x); }
Value softplus(Value x) { return relu(x) + log1p(exp(-abs(x))); }
Value sigmoid(Value x) { return 1 / (exp(-x) + 1); }
Value silu(Value x) { return x / (exp(-x) + 1); }

Value hard_sigmoid(Value x, double slope, double offset) {
  return clamp(x * slope + offset, number_like(x, 0), number_like(x, 1));
}

Value hard_swish(Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

Value gelu(Value x, std::string_view approximation) {
  if (approximation == "none") return x * 0.5 * (pointwise(Op::erf, {x * (1 / std::numbers::sqrt2)}) + 1);
  require(approximation == "tanh", "gelu: unknown approximation '{}'", approximation);
  const Value inner = (x + power(x, 3) * 0.044715) * std::sqrt(2 / std::numbers::pi);
  return x / (exp(inner * -2) + 1);  // (1 + tanh u) / 2, which would cancel where u is very negative
}

}  // namespace strop::ops
