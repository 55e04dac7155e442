#include "ops/attention.h"

#include <cmath>

#include "ops/heads.h"
#include "ops/linear.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// Keys or values with one head for each of the query's.
Value heads_for(Value x, Value query) {
  const bool broadcasts = x.rank() < 3 || query.rank() < 3 || x.size(-3) == 1 || query.size(-3) == 1;
  return broadcasts ? x : repeat_heads(x, query.size(-3));
}

/// Undoes `heads_for` in a gradient, by summing the heads that share one of `x`'s.
Value summed_like(Value x, Value gradient) {
  if (gradient.shape() == x.shape()) return gradient;
  Shape shape = gradient.shape();
  shape.end()[-3] = gradient.size(-3) / x.size(-3);
  shape.insert(shape.end() - 3, x.size(-3));
  return reduce(Op::add, reshape(gradient, shape), {-3}, KeepDims::no);
}

Value transposed(Value x) { return transpose(x, -2, -1); }

Value scale_of(Value query, const AttentionOptions& options) {
  if (options.scale) return number_like(query, *options.scale);
  return rsqrt(full(*query.graph, {}, strop::cast(index_value(query.size(-1)), query.dtype())));
}

/// Each use has scores of its own, which then stay within one kernel. Shared ones would be stored.
enum class Use : uint8_t { result, totals, by_query, by_key, by_value };

/// The scores have a row for each query, or for each key in the key and value gradients.
Value scores_for(Use use, Value query, Value key, const AttentionOptions& options) {
  Graph& graph = *query.graph;
  require(query.rank() >= 2 && key.rank() >= 2, "attention: its operands need two axes");
  const bool by_keys = use >= Use::by_key;
  const Value scale = scale_of(query, options);
  const Value keys = heads_for(key, query);
  const Value products = by_keys ? matmul(keys, transposed(query)) : matmul(query, transposed(keys));
  graph.nodes[products.id].number = static_cast<int>(use);  // so that the uses are not merged
  Value scores = products * scale;

  const Value hidden = number_like(scores, -HUGE_VAL);
  if (options.mask) {
    const Value mask = *options.mask;
    const Value added = mask.dtype() == DType::boolean ? where(mask, number_like(scores, 0), hidden) : mask;
    scores = scores + (by_keys ? transposed(added.rank() < 2 ? unsqueeze(added, {0}) : added) : added);
  }
  if (!options.causal) return scores;
  return map(graph, scores.shape(), [&](const Index& i) {
    const Sym lead = i[i.size() - 2] - i.back();
    return when({by_keys ? -lead : lead}, scores(i), hidden({}));
  });
}

/// Each use draws the mask again, in the same map, so that no mask is stored either.
Value dropped(Use use, Value weights, const AttentionOptions& options) {
  if (!options.source || options.dropout == 0) return weights;
  return map(*weights.graph, weights.shape(), [&, &source = *options.source](const Index& i) {
    Index at = i;
    Shape shape = weights.shape();
    if (use >= Use::by_key) {
      std::swap(at.end()[-2], at.back());
      std::swap(shape.end()[-2], shape.back());
    }
    return weights(i) * dropout_factor(source, flatten(at, shape), options.dropout, weights.dtype());
  });
}

}  // namespace

Value attention_scores(Value query, Value key, const AttentionOptions& options) {
  return scores_for(Use::result, query, key, options);
}

Value attention(Value query, Value key, Value value, const AttentionOptions& options) {
  const Value weights = softmax(attention_scores(query, key, options), -1, MaskedRow::zeros);
  return matmul(dropped(Use::result, weights, options), heads_for(value, query));
}

AttentionTotals attention_totals(Value query, Value key, const AttentionOptions& options) {
  const Value scores = scores_for(Use::totals, query, key, options);
  const Value peak = reduce(Op::max, scores, {-1}, KeepDims::yes);
  const auto unless_hidden = [&](Value x) {
    return squeeze(where(equal(peak, -HUGE_VAL), number_like(peak, 0), x), {-1});
  };
  return {unless_hidden(peak), unless_hidden(log(reduce(Op::add, exp(scores - peak), {-1}, KeepDims::yes)))};
}

/// With weights P, the scores' gradient is P ∘ (dropped(gradient × valueᵀ) − Σ gradient ∘ result).
std::vector<Value> attention_gradients(Value gradient, Value query, Value key, Value value, Value result,
                                       const AttentionTotals& totals, const AttentionOptions& options) {
  const Value offsets = reduce(Op::add, gradient * result, {-1}, KeepDims::yes);
  const Value values = heads_for(value, query);
  const auto weights = [&](Use use) {
    const int64_t keys = use == Use::by_query ? -1 : -2;
    return exp(scores_for(use, query, key, options) - unsqueeze(totals.peak, {keys}) -
               unsqueeze(totals.log_sum, {keys}));
  };
  const Value by_queries = weights(Use::by_query) *
                           (dropped(Use::by_query, matmul(gradient, transposed(values)), options) - offsets);
  const Value by_keys =
      weights(Use::by_key) *
      (dropped(Use::by_key, matmul(values, transposed(gradient)), options) - transposed(offsets));
  const Value scale = scale_of(query, options);
  return {matmul(by_queries, heads_for(key, query)) * scale, summed_like(key, matmul(by_keys, query) * scale),
          summed_like(value, matmul(dropped(Use::by_value, weights(Use::by_value), options), gradient))};
}

}  // namespace strop::ops
