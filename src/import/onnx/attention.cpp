#include "import/onnx/attention.h"

// The standard's attention operators.

namespace strop::onnx {
namespace {

using namespace ops;

Items standard_attention(const Call& c) {
  const bool is_packed = c.input(0).rank() == 3;
  const auto heads = [&](size_t position, const char* count) {
    return is_packed ? split_heads(c.input(position), c.count(count)) : c.input(position, 4);
  };
  const Value query = heads(0, "q_num_heads");
  const Value key = after_past(c, 4, heads(1, "kv_num_heads"));
  const Value value = after_past(c, 5, heads(2, "kv_num_heads"));
  const Sym& keys = key.size(2);

  // The scores after each step, of which `qk_matmul_output_mode` picks the last result.
  std::vector<Value> stages{scores_of(c, query, key)};
  Value scores = stages.emplace_back(capped(c, stages[0]));
  if (c.has_input(3)) {
    Value mask = c.input(3);
    if (mask.dtype() == DType::boolean) mask = hidden_unless(mask, number_like(scores, 0));
    // A mask that is too short hides the keys beyond its end.
    Shape after(mask.rank());
    after.at(after.size() - 1) = c.flow.assume_equal(keys, mask.size(-1)) ? 0 : keys - mask.size(-1);
    mask = pad(cast(mask, scores.dtype()), Shape(mask.rank()), after, literal(scores.dtype(), -HUGE_VAL));
    scores = scores + c.flow.aligned({scores, mask})[1];
  }
  // Input 6 counts the keys that are not padding, and the queries belong to the last of those.
  const Value offset = c.has_input(6) ? c.input(6, 1) - whole(query, query.size(2))
                                      : whole(query, c.has_input(4) ? c.input(4).size(2) : 0);
  const int64_t ahead = c.flag("is_causal") ? 0 : c.integer("right_window_size", -1);
  Value is_seen = within_window(offset, query.size(2), keys, c.integer("left_window_size", -1), ahead);
  if (c.has_input(6)) is_seen = is_seen & less(counting(query, keys), unsqueeze(c.input(6), {1, 2, 3}));
  scores = stages.emplace_back(hidden_unless(is_seen, scores));

  const DType precision = std::max(widened(c.dtype("softmax_precision", scores.dtype())), scores.dtype());
  const Value weights =
      stages.emplace_back(cast(softmax(cast(scores, precision), -1, MaskedRow::zeros), value.dtype()));
  const Value output = matmul(weights, repeat_heads(value, query.size(1)));
  return {is_packed ? merge_heads(output) : output, key, value,
          stages.at(c.integer("qk_matmul_output_mode", 0))};
}

Value flexible_attention(const Call& c) {
  const Value query = c.input(0, 4);
  const auto modified = [&](const char* name, Value x) {
    return c.attribute(name) != nullptr
               ? cast(as_tensor(c.import_graph(c.body(name), x).at(0)), widened(x.dtype()))
               : widen(x);
  };
  const DType precision = c.dtype("softmax_precision", query.dtype());
  const Value scores = modified("score_mod", cast(scores_of(c, query, c.input(1, 4)), precision));
  const Value weights = modified("prob_mod", cast(softmax(scores, -1, MaskedRow::nan), precision));
  return matmul(cast(weights, query.dtype()), repeat_heads(c.input(2, 4), query.size(1)));
}

Value rotary_embedding(const Call& c) {
  const bool is_packed = c.input(0).rank() == 3;
  const Value x = is_packed ? split_heads(c.input(0), c.count("num_heads")) : c.input(0, 4);
  const Value result = rotated(x, c.input(1), c.input(2), c.optional_input(3),
                               c.integer("rotary_embedding_dim", 0), c.flag("interleaved"));
  return is_packed ? merge_heads(result) : result;
}

/// The state is [1, batch, head, key, value]. Each step's own values are [batch, head, 1, depth].
Items linear_attention(const Call& c) {
  const std::string rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Sym heads = c.integer("v_num_heads", 0) > 0 ? c.count("v_num_heads") : c.count("kv_num_heads");
  const auto unpacked = [&](size_t position, const Sym& count) {
    const Value x = converted(c, c.input(position, 3), DType::float32);
    // The width must be a constant, since it decides what broadcasts.
    return split_heads(map(c.graph, {x.size(0), x.size(1), c.constant(x.size(2))}, x), count);
  };
  const Value query = unpacked(0, c.count("q_num_heads"));
  const Value key = repeat_heads(unpacked(1, c.count("kv_num_heads")), heads);
  const Value value = unpacked(2, heads);
  const Shape row{1, query.size(0), heads, key.size(3), value.size(3)};
  const Value initial = c.has_input(3) ? reshape(converted(c, c.input(3), DType::float32), row)
                                       : full(c.graph, row, literal(DType::float32, 0.0));
  const Value history =
      loop(query.size(2), {initial}, [&](const Sym& step, const std::vector<Value>& states) {
        const auto now = [&](Value x) {
          return map(c.graph, {x.size(0), x.size(1), 1, x.size(3)},
                     [&](const Index& i) { return x({i[0], i[1], step, i[3]}); });
        };
        const Value state =
            rule.starts_with("gated") ? states[0] * transpose(exp(now(unpacked(4, heads))), 2, 3) : states[0];
        Value written = now(value);
        if (rule.ends_with("delta"))
          written = (written - matmul(now(key), state)) * now(unpacked(5, c.constant(c.input(5).size(-1))));
        return std::vector{state + transpose(now(key), 2, 3) * written};
      })[0];
  const Value states = transpose(slice(history, 0, 1, INT64_MAX, 1), 0, 1);
  const Sym readers = max(query.size(1), heads);
  const Value read =
      matmul(unsqueeze(transpose(repeat_heads(query, readers), 1, 2), {3}), repeat_heads(states, readers));
  const Value scale = c.real("scale", 0) != 0 ? number_like(read, c.real("scale", 0))
                                              : rsqrt(cast(whole(read, key.size(3)), DType::float32));
  const DType kept = c.input(c.has_input(3) ? 3 : 0).dtype();
  return {as_result(c, reshape(read * scale, {query.size(0), query.size(2), readers * value.size(3)}),
                    c.input(0).dtype()),
          as_result(c, select(history, 0, query.size(2)), kept), as_result(c, states, kept)};
}

}  // namespace

Value scores_of(const Call& c, Value query, Value key) {
  const double scale = c.real("scale", 0);
  // Only ONNX Runtime's own operators take a scale of 0 for none.
  const bool is_given = c.operation.domain == "com.microsoft" ? scale != 0 : c.attribute("scale") != nullptr;
  return attention_scores(query, repeat_heads(key, query.size(1)),
                          {.scale = is_given ? std::optional(scale) : std::nullopt});
}

Value capped(const Call& c, Value scores) {
  const double cap = c.real("softcap", 0);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

Value after_past(const Call& c, size_t position, Value now) {
  return c.has_input(position) ? concat({c.input(position), now}, 2) : now;
}

Value rotated(Value x, Value cosines, Value sines, std::optional<Value> positions, int64_t width,
              bool interleaved) {
  const auto angles = [&](Value table) {
    if (positions) table = take(table, 0, {*positions}, Negative::is_error);
    require(table.rank() == 3, "its tables or positions have the wrong number of axes");
    return unsqueeze(width > 0 ? slice(table, 2, 0, width / 2, 1) : table, {1});
  };
  return rotate_pairs(x, angles(cosines), angles(sines), interleaved);
}

void add_attention(Table& t) {
  t["Attention"] = in_float32(standard_attention);
  t["ai.onnx.preview.FlexAttention"] = in_float32(flexible_attention);
  t["RotaryEmbedding"] = in_float32(rotary_embedding);
  t["LinearAttention"] = linear_attention;
}

}  // namespace strop::onnx
