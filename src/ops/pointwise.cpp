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

Value pointwise(Op op, const std::vector<Value>& operands) {
  Graph& graph = *operands.at(0).graph;
  Shape shape;
  for (const Value x : operands) shape = broadcast_shapes(graph, name_of(op), shape, x.shape());
  return map(graph, shape, [&](const Index& i) {
    std::vector<Scalar> elements;
    elements.reserve(operands.size());
    for (const Value x : operands) elements.push_back(x(broadcast_index(x.shape(), i)));
    return apply(op, elements);
  });
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return map(*x.graph, x.shape(), [&](const Index& i) { return strop::cast(x(i), dtype); });
}

Value logical_not(Value x) { return equal(x, number_like(x, 0)); }
Value rsqrt(Value x) { return 1 / sqrt(x); }

Value power(Value x, double exponent) {
  constexpr double largest_exponent = 8;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  require<Unsupported>(exponent == std::trunc(exponent) && std::abs(exponent) <= largest_exponent &&
                           (exponent >= 0 || is_float(x.dtype())),
                       "pow is not implemented for the exponent {}", exponent);
  if (exponent < 0) return power(1 / x, -exponent);
  Value result = full(*x.graph, x.shape(), literal(x.dtype(), 1.0));
  for (int i = 0; i < static_cast<int>(exponent); ++i) result = result * x;
  return result;
}

Value clamp(Value x, std::optional<Value> low, std::optional<Value> high) {
  if (low) x = pointwise(Op::max, {x, *low});
  return high ? pointwise(Op::min, {x, *high}) : x;
}

Value relu(Value x) { return clamp(x, number_like(x, 0), std::nullopt); }
Value leaky_relu(Value x, double slope) {
  return where(pointwise(Op::less, {x, number_like(x, 0)}), x * slope, x);
}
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
  return x * 0.5 * (pointwise(Op::tanh, {inner}) + 1);
}

}  // namespace strop::ops
