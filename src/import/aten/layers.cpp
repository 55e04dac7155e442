#include "import/aten/table.h"

namespace strop::aten {
namespace {

using namespace ops;

Value running_batch_norm(const Call& c) {
  require<Unsupported>(!c.flag("training"), "batch statistics are not implemented");
  return batch_norm(c.wide("input"), c.optional_wide("weight"), c.optional_wide("bias"),
                    c.wide("running_mean"), c.wide("running_var"), c.real("eps"));
}

AttentionOptions attention_options(const Call& c) {
  require<Unsupported>(c.has("mask_seed") || c.real("dropout_p") == 0, "dropout is not implemented");
  const std::optional<Value> mask = c.optional_wide("attn_mask");
  return {.mask = mask && is_float(mask->dtype()) ? cast(*mask, c.wide("query").dtype()) : mask,
          .scale = c.optional_real("scale"),
          .causal = c.flag("is_causal"),
          .source = c.has("mask_seed") ? std::optional(RandomSource{c.tensor("mask_seed")}) : std::nullopt,
          .dropout = c.real("dropout_p")};
}

/// strop's own operator keeps the two parts of the totals along a last axis, and PyTorch's adds them.
Values scaled_attention(const Call& c) {
  const AttentionOptions options = attention_options(c);
  const auto [peak, log_sum] = attention_totals(c.wide("query"), c.wide("key"), options);
  const Value result = attention(c.wide("query"), c.wide("key"), c.wide("value"), options);
  if (!c.has("mask_seed")) return std::vector{result, peak + log_sum};
  Shape both = peak.shape();
  both.emplace_back(2);
  return std::vector{result, map(c.graph, both, [&](const Index& i) {
                       const Index query(i.begin(), i.end() - 1);
                       return when({-i.back()}, peak(query), log_sum(query));
                     })};
}

Values scaled_attention_gradients(const Call& c) {
  const Value given = c.wide("logsumexp");
  const AttentionTotals totals = c.has("mask_seed")
                                     ? AttentionTotals{select(given, -1, 0), select(given, -1, 1)}
                                     : AttentionTotals{given, expand(number_like(given, 0), given.shape())};
  return attention_gradients(c.wide("grad_out"), c.wide("query"), c.wide("key"), c.wide("value"),
                             c.wide("out"), totals, attention_options(c));
}

Value added_product(const Call& c, Value a, Value b) {
  return gemm(a, b, c.wide("self"), c.real("alpha"), c.real("beta"));
}

/// The batch joins the depth.
Value summed_products(const Call& c) {
  const Value a = c.wide("batch1");
  const Value b = c.wide("batch2");
  const Sym depth = a.size(0) * a.size(2);
  return added_product(c, reshape(transpose(a, 0, 1), {a.size(1), depth}), reshape(b, {depth, b.size(2)}));
}

std::vector<Value> wide_list(const Call& c, const char* name) {
  std::vector<Value> list;
  for (const std::optional<Value>& item : c.tensors(name)) {
    if (item) list.push_back(widen(*item));
  }
  return list;
}

/// The parameters of layer and direction `number`, of which there are `count`.
CellWeights cell_weights(const std::vector<Value>& parameters, int number, int count, bool has_biases) {
  const int each = length(parameters) / count;
  const auto at = [&](int position) { return parameters.at(number * each + position); };
  CellWeights weights{at(0), at(1)};
  if (has_biases) {
    weights.input_bias = at(2);
    weights.hidden_bias = at(3);
  }
  if (each % 2 == 1) weights.projection = at(each - 1);
  return weights;
}

Cell cell_of(const Call& c) {
  static const std::map<std::string, Cell> cells{
      {"rnn_tanh", Cell::tanh}, {"rnn_relu", Cell::relu}, {"gru", Cell::gru}, {"lstm", Cell::lstm}};
  return cells.at(c.text("cell"));
}

/// The outputs, then each kind of final state. `python/strop/_torch/whole.py` defines this operator.
Values recurrent_layers(const Call& c) {
  const std::vector<Value> initial = wide_list(c, "hx");
  const std::vector<Value> parameters = wide_list(c, "params");
  const int directions = c.flag("bidirectional") ? 2 : 1;
  const auto count = static_cast<int>(c.integer("num_layers")) * directions;
  Value x = c.flag("batch_first") ? transpose(c.wide("input"), 0, 1) : c.wide("input");
  std::vector<std::vector<Value>> finals(initial.size());
  for (int first = 0; first < count; first += directions) {
    if (first > 0 && c.has("seed")) {
      x = dropout({c.tensor("seed"), c.integer("stream") + (int64_t{first} << 32)}, x,
                  c.real("dropout_p"))[0];
    }
    std::vector<Value> outputs;
    for (int number = first; number < first + directions; ++number) {
      std::vector<Value> states;
      for (const Value all : initial) states.push_back(slice(all, 0, number, number + 1, 1));
      const CellWeights weights = cell_weights(parameters, number, count, c.flag("has_biases"));
      const Recurrence result = recur(cell_of(c), x, states, weights, number > first);
      outputs.push_back(result.outputs);
      for (size_t kind = 0; kind < finals.size(); ++kind) finals[kind].push_back(result.states[kind]);
    }
    x = concat(outputs, 2);
  }
  Values results = c.flag("batch_first") ? transpose(x, 0, 1) : x;
  for (const std::vector<Value>& kind : finals) results.push_back(concat(kind, 0));
  return results;
}

}  // namespace

void add_layers(Table& t) {
  add(t, {"mm.default", "bmm.default"}, [](const Call& c) { return matmul(c.wide("self"), c.wide("mat2")); });
  add(t, {"addmm.default"}, [](const Call& c) { return added_product(c, c.wide("mat1"), c.wide("mat2")); });
  add(t, {"baddbmm.default"},
      [](const Call& c) { return added_product(c, c.wide("batch1"), c.wide("batch2")); });
  add(t, {"addbmm.default"}, summed_products);
  add(t, {"linear.default"},
      [](const Call& c) { return linear(c.wide("input"), c.wide("weight"), c.optional_wide("bias")); });
  add(t, {"scaled_dot_product_attention.default", "_scaled_dot_product_flash_attention_for_cpu.default"},
      scaled_attention);
  add(t, {"native_layer_norm.default"}, [](const Call& c) {
    return layer_norm(c.wide("input"), -length(c.sizes("normalized_shape")), c.optional_wide("weight"),
                      c.optional_wide("bias"), c.real("eps"));
  });
  add(t, {"_native_batch_norm_legit_no_training.default", "native_batch_norm.default"}, running_batch_norm);
  add(t, {"_scaled_dot_product_flash_attention_for_cpu_backward.default"}, scaled_attention_gradients);
  // `python/strop/_torch/attention.py` defines these two.
  add(t, {"strop.attend.default"}, scaled_attention);
  add(t, {"strop.attend_backward.default"}, scaled_attention_gradients);
  add(t, {"strop.recurrent.default"}, recurrent_layers);
  // `python/strop/_torch/recurrence.py` defines these two.
  add(t, {"strop.recurrent_forward.default"}, [](const Call& c) {
    return recurrent_forward(cell_of(c), c.wide("inputs"), wide_list(c, "states"), c.wide("weight"),
                             c.optional_wide("bias"));
  });
  add(t, {"strop.recurrent_backward.default"}, [](const Call& c) {
    return recurrent_backward(cell_of(c), wide_list(c, "gradients"), c.wide("weight"),
                              c.wide("gate_derivatives"), wide_list(c, "state_derivatives"));
  });
}

}  // namespace strop::aten
