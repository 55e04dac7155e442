#pragma once

#include "ops/random.h"

namespace strop::ops {

struct AttentionOptions {
  std::optional<Value> mask{};    ///< booleans that say what may be seen, or floats that are added
  std::optional<double> scale{};  ///< 1 / sqrt(depth) if absent
  bool causal = false;
  std::optional<RandomSource> source{};  ///< if it is given, weights are dropped
  double dropout = 0;
};

/// query × keyᵀ × scale + mask.
Value attention_scores(Value query, Value key, const AttentionOptions& options);

/// softmax(scores) × value. Keys and values may have fewer heads than queries.
/// A query that may see no key gives zeros.
Value attention(Value query, Value key, Value value, const AttentionOptions& options);

/// For each query, what its exponentiated scores sum to: exp(peak + log_sum). The two are apart, since a peak
/// of -1e9 from a mask would swallow the other. Both are 0 if it may see no key.
struct AttentionTotals {
  Value peak;
  Value log_sum;
};

AttentionTotals attention_totals(Value query, Value key, const AttentionOptions& options);

/// The query, key and value gradients, given that of the result.
std::vector<Value> attention_gradients(Value gradient, Value query, Value key, Value value, Value result,
                                       const AttentionTotals& totals, const AttentionOptions& options);

}  // namespace strop::ops
