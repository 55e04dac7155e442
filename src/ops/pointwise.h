#pragma once

#include "ops/value.h"

// Operators on each element. Operands broadcast as in NumPy, and must have one type: importers promote.

namespace strop::ops {

/// Only a size that is known to be 1 broadcasts. `op` names the operator in an error.
Shape broadcast_shapes(Graph& graph, std::string_view op, const Shape& a, const Shape& b);
/// The index into `shape` of the element that broadcasts to `index`.
Index broadcast_index(const Shape& shape, const Index& index);

Value pointwise(Op op, const std::vector<Value>& operands);
Value cast(Value x, DType dtype);
inline Value widen(Value x) { return cast(x, widened(x.dtype())); }

using Elements = std::vector<Scalar>;
/// One map, whose body is `formula` of the operands' elements.
Value elementwise(std::string_view op, const std::vector<Value>& operands,
                  const std::function<Scalar(const Elements&)>& formula);

// Arithmetic. A number takes the type of the other operand.

inline Value operator+(Value a, Value b) { return pointwise(Op::add, {a, b}); }
inline Value operator-(Value a, Value b) { return pointwise(Op::sub, {a, b}); }
inline Value operator*(Value a, Value b) { return pointwise(Op::mul, {a, b}); }
inline Value operator/(Value a, Value b) { return pointwise(Op::div, {a, b}); }
inline Value operator+(Value a, double b) { return a + number_like(a, b); }
inline Value operator-(Value a, double b) { return a - number_like(a, b); }
inline Value operator*(Value a, double b) { return a * number_like(a, b); }
inline Value operator/(Value a, double b) { return a / number_like(a, b); }
inline Value operator/(double a, Value b) { return number_like(b, a) / b; }
inline Value operator-(Value x) { return pointwise(Op::neg, {x}); }
inline Value abs(Value x) { return pointwise(Op::abs, {x}); }
inline Value minimum(Value a, Value b) { return pointwise(Op::min, {a, b}); }
inline Value maximum(Value a, Value b) { return pointwise(Op::max, {a, b}); }
Value clamp(Value x, std::optional<Value> low, std::optional<Value> high);

// Comparisons and logic.

inline Value equal(Value a, Value b) { return pointwise(Op::equal, {a, b}); }
inline Value equal(Value a, double b) { return equal(a, number_like(a, b)); }
inline Value less(Value a, Value b) { return pointwise(Op::less, {a, b}); }
inline Value less(Value a, double b) { return less(a, number_like(a, b)); }
inline Value less_equal(Value a, Value b) { return pointwise(Op::less_equal, {a, b}); }
inline Value operator&(Value a, Value b) { return pointwise(Op::bit_and, {a, b}); }
inline Value operator|(Value a, Value b) { return pointwise(Op::bit_or, {a, b}); }
inline Value operator^(Value a, Value b) { return pointwise(Op::bit_xor, {a, b}); }
inline Value where(Value condition, Value a, Value b) { return pointwise(Op::select, {condition, a, b}); }
inline Value where(Value condition, Value a, double b) { return where(condition, a, number_like(a, b)); }
Value logical_not(Value x);
Value is_nan(Value x);

// Powers and other functions.

inline Value exp(Value x) { return pointwise(Op::exp, {x}); }
inline Value log(Value x) { return pointwise(Op::log, {x}); }
inline Value tanh(Value x) { return pointwise(Op::tanh, {x}); }
inline Value sqrt(Value x) { return pointwise(Op::sqrt, {x}); }
Value rsqrt(Value x);
/// A small whole exponent becomes products, and ±0.5 a square root.
Value power(Value x, double exponent);
/// Of integers, a negative exponent gives the quotient that is rounded towards zero.
Value power(Value x, Value exponent);
/// A function of `runtime/functions.h`.
Value function(std::string_view name, const std::vector<Value>& operands);
Value log1p(Value x);
Value expm1(Value x);

// Activations.

Value relu(Value x);
Value leaky_relu(Value x, double slope);
Value elu(Value x, double alpha);
Value softplus(Value x);
Value sigmoid(Value x);
Value silu(Value x);
Value hard_sigmoid(Value x, double slope, double offset);
Value hard_swish(Value x);
/// `approximation` is "none" or "tanh".
Value gelu(Value x, std::string_view approximation);

}  // namespace strop::ops
