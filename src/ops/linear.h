#pragma once

#include "ops/value.h"

namespace strop::ops {

/// NumPy's matmul: leading axes broadcast, and a vector stands for a row or a column.
Value matmul(Value a, Value b);

/// x × weightᵀ + bias.
Value linear(Value x, Value weight, std::optional<Value> bias);

/// alpha × a × b + beta × c, where a factor of zero ignores its term, even its NaNs.
Value gemm(Value a, Value b, std::optional<Value> c, double alpha, double beta);

/// Of the matrices on the last two axes.
Value determinant(Value x);

struct AttentionOptions {
  std::optional<Value> mask{};    ///< booleans that say what may be seen, or floats that are added
  std::optional<double> scale{};  ///< 1 / sqrt(depth) if absent
  bool causal = false;
};

/// query × keyᵀ × scale + mask.
Value attention_scores(Value query, Value key, const AttentionOptions& options);

/// softmax(scores) × value. Keys and values may have fewer heads than queries.
/// A query that may see no key gives zeros.
Value attention(Value query, Value key, Value value, const AttentionOptions& options);

}  // namespace strop::ops
