#pragma once

#include "ops/value.h"

namespace strop::ops {

/// NumPy's matmul: leading axes broadcast, and a vector stands for a row or a column.
Value matmul(Value a, Value b);

/// x × weightᵀ + bias.
Value linear(Value x, Value weight, std::optional<Value> bias);

/// alpha × a × b + beta × c, where a factor of zero ignores its term, even its NaNs.
Value gemm(Value a, Value b, std::optional<Value> c, double alpha, double beta);

}  // namespace strop::ops
