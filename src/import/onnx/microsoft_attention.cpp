#include <cfloat>

#include "import/onnx/attention.h"

// ONNX Runtime's attention operators.

namespace strop::onnx {
namespace {

using namespace ops;

/// These operators gain inputs and attributes with each release, and none may go unnoticed.
void require_only(const Call& c, size_t inputs, const std::vector<std::string_view>& attributes) {
  for (size_t i = inputs; i < c.inputs.size(); ++i)
    require<Unsupported>(!c.has_input(i), "input {} is not implemented", i);
  for (const auto& [name, attribute] : c.attributes) {
    const bool is_off =
        attribute->floats.empty() && c.integer(name, 0) == 0 && c.text(name, "NONE") == "NONE";
    require<Unsupported>(is_off || contains(attributes, name), "attribute '{}' is not implemented", name);
  }
}

Value per_entry(Value vector) { return unsqueeze(cast(vector, DType::int64), {1, 2, 3}); }

/// A mask has a flag for each key, or for each entry of the batch the end of its keys and perhaps their
/// start.
Value unmasked(const Call& c, Value mask, const Shape& scores) {
  require<Unsupported>(mask.rank() >= 1 && mask.rank() <= 3, "a mask of {} axes is not implemented",
                       mask.rank());
  if (mask.rank() > 1)
    return less(number_like(mask, 0), unsqueeze(mask, mask.rank() == 2 ? Integers{1, 2} : Integers{1}));
  const Value keys = counting(mask, scores[3]);
  const Sym& batch = scores[0];
  if (c.flow.assume_equal(mask.size(0), batch)) return less(keys, per_entry(mask));
  const std::vector<Value> bounds = split(mask, 0, {batch, batch});
  return less(keys, per_entry(bounds[0])) & less_equal(per_entry(bounds[1]), keys);
}

struct Attended {
  Value output;
  Value scores;  ///< before the softmax
};

/// `key` and `value` include the past. Input 5 is added to the scores.
Attended attend(const Call& c, Value query, Value key, Value value, const Sym& past, size_t mask_position) {
  Value scores = scores_of(c, query, key);
  if (c.has_input(5)) scores = scores + c.flow.aligned({scores, c.input(5, 4)})[1];
  if (c.has_input(mask_position)) {
    const Value penalty = where(unmasked(c, c.input(mask_position), scores.shape()), number_like(scores, 0),
                                c.real("mask_filter_value", -10000));
    scores = scores + c.flow.aligned({scores, penalty})[1];
  }
  if (c.flag("unidirectional")) {
    const Sym& queries = query.size(2);
    Value is_seen = within_window(whole(query, past), queries, key.size(2), -1, 0);
    // The last query sees every key, also where there are more new keys than queries.
    if (key.size(2) != past + queries)
      is_seen = is_seen | equal(unsqueeze(counting(query, queries), {1}), whole(query, queries - 1));
    scores = where(is_seen, scores, -FLT_MAX);
  }
  return {merge_heads(matmul(softmax(scores, -1, MaskedRow::nan), value)), scores};
}

/// The inputs are the data, the weights and bias that project it, a mask, the past, and a bias of the scores.
Items projected_attention(const Call& c) {
  require_only(c, 6, {"num_heads", "scale", "unidirectional", "mask_filter_value", "qkv_hidden_sizes"});
  const Value weights = c.input(1, 2);
  const Shape widths = c.sizes("qkv_hidden_sizes").value_or(Shape(3, weights.size(1) / 3));
  require(widths.size() == 3, "it needs three hidden sizes");
  std::vector<Value> parts = split(weights, 1, widths);
  for (int n = 0; n < 3; ++n) {
    const Value product = matmul(c.input(0, 3), parts[n]);
    parts[n] = split_heads(c.has_input(2) ? product + split(c.input(2, 1), 0, widths)[n] : product,
                           c.count("num_heads"));
    if (n > 0 && c.has_input(4)) parts[n] = concat({select(c.input(4, 5), 0, n - 1), parts[n]}, 2);
  }
  Items results = attend(c, parts[0], parts[1], parts[2], parts[1].size(2) - parts[0].size(2), 3).output;
  if (c.operation.outputs.size() > 1) results.emplace_back(stack({parts[1], parts[2]}, 0));
  return results;
}

/// A cache of a fixed size, of which input 8 says how much is in use.
struct SharedCache {
  Value whole;
  Value used;  ///< where input 9 says so, each earlier row from another beam of its entry
};

SharedCache shared_cache(const Call& c, size_t position, Value fresh) {
  const Value past = c.input(position, 4);
  const Sym before = c.flow.read_size(c.single(8));
  const Sym total = before + fresh.size(2);
  c.graph.expect(past.size(2) - total, "the cache that `past` and `present` share is too short");
  const Value all =
      scatter(indexed_along(past, 2, positions_along(fresh, 2) + whole(past, before), Negative::is_error),
              Op::select, fresh);
  const Value used = map(c.graph, {all.size(0), all.size(1), total, all.size(3)}, all);
  if (!c.has_input(9) || c.input(9, 3).size(1) == 1) return {all, used};
  const Value beams = cast(c.input(9), DType::int64);
  const Value entries = map(c.graph, used.shape(), [&](const Index& i) {
    const Sym entry = i[0] / beams.size(1);
    return when({before - 1 - i[2]},
                index_value(entry * beams.size(1)) + beams({entry, i[0] % beams.size(1), i[2]}),
                index_value(i[0]));
  });
  c.graph.expect(min(beams.size(2) - before, beams.size(0) * beams.size(1) - all.size(0)),
                 "the beams' table is too small");
  return {all, take_along(used, 0, entries, Negative::is_error)};
}

/// The inputs are query, key, value, their bias, a mask, a bias of the scores, past key and past value, and
/// for a shared cache its length and the beams.
Items multi_head_attention(const Call& c) {
  require_only(c, 10, {"num_heads", "scale", "unidirectional", "mask_filter_value"});
  std::vector<Value> parts;
  for (size_t n = 0; parts.size() < 3; ++n) {
    const Value x = c.input(n);  // a packed one is [batch, time, head, part, depth]
    for (int64_t i = 0; x.rank() == 5 && parts.size() < 3; ++i)
      parts.push_back(transpose(select(x, 3, i), 1, 2));
    if (x.rank() != 5) parts.push_back(x.rank() == 4 ? x : split_heads(x, c.count("num_heads")));
  }
  if (c.has_input(3)) {
    Shape widths;
    for (const Value x : parts) widths.push_back(x.size(1) * x.size(3));
    const std::vector<Value> biases = split(c.input(3, 1), 0, widths);
    // Keys and values that come by heads were projected in an earlier call, with their bias.
    for (int n = 0; n < (c.has_input(1) && c.input(1).rank() == 4 ? 1 : 3); ++n)
      parts[n] = parts[n] + reshape(biases[n], {parts[n].size(1), 1, parts[n].size(3)});
  }
  if (c.has_input(6) && c.has_input(8)) {
    const SharedCache keys = shared_cache(c, 6, parts[1]);
    const SharedCache values = shared_cache(c, 7, parts[2]);
    const auto [output, scores] =
        attend(c, parts[0], keys.used, values.used, keys.used.size(2) - parts[1].size(2), 4);
    return {output, keys.whole, values.whole, scores};
  }
  const Value key = after_past(c, 6, parts[1]);
  const Value value = after_past(c, 7, parts[2]);
  const auto [output, scores] = attend(c, parts[0], key, value, key.size(2) - parts[1].size(2), 4);
  return {output, key, value, scores};
}

/// The same for one token, with its inputs in another order. The query may hold the key and the value too.
Items decoder_attention(Call c) {
  const Items given = std::exchange(c.inputs, {});
  for (const size_t n : {0, 1, 2, 10, 3, 4, 5, 6, 7, 9})
    c.inputs.push_back(n < given.size() ? given[n] : Item());
  if (!c.has_input(1))
    std::ranges::copy(split(c.input(0, 3), 2, Shape(3, c.input(0).size(2) / 3)), c.inputs.begin());
  c.attributes.erase("output_qk");
  c.attributes.erase("past_present_share_buffer");
  return multi_head_attention(c);
}

bool is_donated(const Call& c, size_t position) {
  return c.has_input(position) && c.donated.contains(c.operation.inputs[position]);
}

/// The cache after this call: each entry's past, then the new rows, then zeros. One that is updated in place
/// keeps what it had after those, as in ONNX Runtime.
Value updated_cache(const Call& c, size_t position, Value fresh, Value past_lengths, const Sym& total) {
  const Scalar zero = literal(fresh.dtype(), 0.0);
  const Value past = c.has_input(position) ? c.input(position, 4) : slice(fresh, 2, 0, 0, 1);
  const Value places = positions_along(fresh, 2) + per_entry(past_lengths);
  if (is_donated(c, position)) {
    c.graph.expect(past.size(2) - total, "the cache that `past` and `present` share is too short");
    const Value given =
        past.node().body && past.node().body->op == Op::cast  // a half float, which was widened
            ? Value{&c.graph, loads_in(past.node().body).at(0)->tensor}
            : past;
    return scatter(indexed_along(given, 2, places, Negative::is_error), Op::select,
                   cast(fresh, given.dtype()));
  }
  const Value room = pad(past, Shape(4), {0, 0, max(total - past.size(2), 0), 0}, zero);
  const Value rows = unsqueeze(counting(room, room.size(2)), {1});
  const Value kept = where(less(rows, per_entry(past_lengths)), room, 0);
  return scatter(indexed_along(kept, 2, places, Negative::is_error), Op::select, fresh);
}

/// Where the new tokens lie, as [batch, time]. On a first prompt, every entry counts up from the very first
/// of the positions that are given.
Value token_positions(const Call& c, Value is_first_prompt, Value past_lengths, const Sym& time) {
  const Value steps = counting(past_lengths, time);
  if (!c.has_input(9)) return unsqueeze(past_lengths, {1}) + steps;
  const Value given = slice(cast(c.input(9, 2), DType::int64), 1, 0, time, 1);
  return where(is_first_prompt, slice(slice(given, 0, 0, 1, 1), 1, 0, 1, 1) + steps, given);
}

/// The inputs are query, key, value, past key, past value, each entry's last position, the longest length,
/// cosines, sines, positions, a bias and the heads' sinks. Without a key, the query holds all three.
/// ONNX Runtime fills in `qk_norm_epsilon`, which means nothing without the norms' weights.
Items grouped_query_attention(const Call& c) {
  require_only(c, 12,
               {"num_heads", "kv_num_heads", "scale", "softcap", "causal", "local_window_size", "do_rotary",
                "rotary_interleaved", "smooth_softmax", "qk_output", "qk_norm_epsilon"});
  const Sym heads = c.count("num_heads");
  const Sym shared = c.count("kv_num_heads");
  std::vector<Value> parts =
      c.has_input(1) ? std::vector{split_heads(c.input(0), heads), split_heads(c.input(1), shared),
                                   split_heads(c.input(2), shared)}
                     : split(split_heads(c.input(0), heads + 2 * shared), 1, {heads, shared, shared});
  const Sym time = parts[0].size(2);
  const Sym total = c.flow.read_size(c.input(6));
  const Value lengths = checked_below(reshape(c.input(5), {parts[0].size(0)}), total) + 1;
  const Value is_first_prompt = less_equal(whole(lengths, total), whole(lengths, time));
  const Value past_lengths = where(is_first_prompt, whole(lengths, 0), lengths - whole(lengths, time));
  for (int n = 0; n < 2 && c.flag("do_rotary"); ++n) {
    const Value positions = token_positions(c, is_first_prompt, past_lengths, time);
    parts[n] = rotated(parts[n], c.input(7, 2), c.input(8, 2), positions, 0, c.flag("rotary_interleaved"));
  }
  const Value key = updated_cache(c, 3, parts[1], past_lengths, total);
  const Value value = updated_cache(c, 4, parts[2], past_lengths, total);
  const auto used = [&](Value cache) {
    return widen(map(c.graph, {cache.size(0), shared, total, cache.size(3)}, cache));
  };

  const Value raw = capped(c, scores_of(c, parts[0], used(key)));
  const int64_t window = c.integer("local_window_size", -1);
  const Value is_seen = within_window(past_lengths, time, total, window > 0 ? window - 1 : -1,
                                      c.flag("causal", true) ? 0 : -1) &
                        less(counting(raw, total), per_entry(lengths));
  const Value scores =
      hidden_unless(is_seen, c.has_input(10) ? raw + c.flow.aligned({raw, c.input(10, 4)})[1] : raw);
  Value weights = softmax(scores, -1, MaskedRow::zeros);
  if (c.has_input(11) || c.integer("smooth_softmax", 0) == 1) {  // one more key, which has no value
    const Value sink = c.has_input(11) ? per_channel(c.input(11), 4) : number_like(raw, 0);
    weights = weights * sigmoid(log_sum_exp(scores, {-1}, KeepDims::yes) - sink);
  }
  // A weight of zero would not hide a NaN in a row that was never written.
  const Value is_written = less(unsqueeze(counting(raw, total), {1}), per_entry(lengths));
  const Value values = is_donated(c, 4) ? where(is_written, used(value), 0) : used(value);
  Items results{merge_heads(matmul(weights, repeat_heads(values, heads))), key, value};
  if (c.integer("qk_output", 0) == 2) results.emplace_back(weights);
  return results;
}

Value rotary_embedding(const Call& c) {
  require_only(c, 4, {"num_heads", "rotary_embedding_dim", "interleaved", "scale"});
  const Value x = c.input(0);
  const Value cosines = c.input(2, 2);
  const Sym heads = c.integer("num_heads", 0) > 0 ? c.count("num_heads") : x.size(-1) / (2 * cosines.size(1));
  const Value split = x.rank() == 4 ? x : split_heads(x, heads);
  const Value positions =
      c.input(1).rank() == 2 ? c.input(1) : reshape(c.input(1), {1, 1}) + counting(x, split.size(2));
  const Value result = rotated(split, cosines, c.input(3, 2), positions, c.integer("rotary_embedding_dim", 0),
                               c.flag("interleaved"));
  return x.rank() == 4 ? result : merge_heads(result);
}

}  // namespace

void add_microsoft_attention(Table& t) {
  t["com.microsoft.Attention"] = in_float32(projected_attention);
  t["com.microsoft.MultiHeadAttention"] = in_float32(multi_head_attention);
  t["com.microsoft.DecoderMaskedMultiHeadAttention"] = in_float32(decoder_attention);
  t["com.microsoft.GroupQueryAttention"] = in_float32(grouped_query_attention);
  t["com.microsoft.RotaryEmbedding"] = in_float32(rotary_embedding);
}

}  // namespace strop::onnx
