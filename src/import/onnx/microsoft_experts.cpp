#include "import/control/grouped_matmul.h"
#include "import/onnx/call.h"

// ONNX Runtime's mixtures of experts. Each token is repeated for the experts that it chooses, and the rows
// are sorted by expert.

namespace strop::onnx {
namespace {

using namespace ops;

/// One linear layer of each expert.
struct Layers {
  std::function<Value(const Sym& expert)> weights_of;  ///< [output, input]
  std::optional<Value> bias;
};

/// The layers up, down and perhaps a second one up, and what tells the experts' shares.
struct Experts {
  Layers up;
  Layers down;
  std::optional<Layers> linear;
  Value shares;  ///< [token, choice]
};

/// Of equal scores, the last wins.
Value chosen_experts(const Call& c) {
  require<Unsupported>(!c.flag("use_sparse_mixer") && !c.flag("swiglu_limit_after_activation"),
                       "a sparse mixer, and a limit after the activation, are not implemented");
  const Value scores = c.input(1, 2);
  const Value from_end = sorted_positions(flip(scores, {1}), 1, c.count("k", 1), Direction::descending);
  return whole(from_end, scores.size(1) - 1) - from_end;
}

Value swish_gated(const Call& c, Value gate, Value linear) {
  const Value limit = number_like(gate, c.real("swiglu_limit", HUGE_VAL));
  const Value low = minimum(gate, limit);
  return low * sigmoid(low * c.real("activation_alpha", 1)) *
         (clamp(linear, -limit, limit) + c.real("activation_beta", 0));
}

Value activated(const Call& c, Value x, std::optional<Value> linear) {
  const std::string name = c.choice("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  if (name == "swiglu") {
    if (linear) return swish_gated(c, x, *linear);
    const int64_t fusion = c.integer("swiglu_fusion", 0);
    require(fusion == 1 || fusion == 2, "swiglu needs a third layer, or a swiglu_fusion of 1 or 2");
    const std::vector<Value> halves =
        fusion == 1 ? std::vector{slice(x, 1, 0, INT64_MAX, 2), slice(x, 1, 1, INT64_MAX, 2)}
                    : split(x, 1, Shape(2, x.size(1) / 2));
    return swish_gated(c, halves[0], halves[1]);
  }
  if (name == "relu") x = relu(x);
  if (name == "gelu") x = gelu(x, "tanh");
  if (name == "silu") x = silu(x);
  return linear ? x * *linear : x;
}

Value mixture(const Call& c, Value chosen, const Experts& experts) {
  const Value tokens = as_matrix(c.input(0), -1);
  unify(c.graph, tokens.size(0), chosen.size(0), "the router needs a row for each token");
  const Value flat = reshape(chosen, {product(chosen.shape())});
  const Value order = sorted_positions(flat, 0, flat.size(0), Direction::ascending);
  const Value owners = take(flat, 0, {order}, Negative::is_error);
  const Value ends = insertion_position(owners, counting(flat, c.input(1).size(1)), Side::right);
  const auto through = [&](const Layers& layers, Value x) {
    const Value sums = control::grouped_matmul(
        c.flow, x, ends, [&](const Sym& expert) { return transpose(layers.weights_of(expert), 0, 1); });
    return layers.bias ? sums + take(*layers.bias, 0, {owners}, Negative::is_error) : sums;
  };
  const Value rows = take(tokens, 0, {order / whole(order, chosen.size(1))}, Negative::is_error);
  const Value hidden =
      activated(c, through(experts.up, rows),
                experts.linear ? std::optional(through(*experts.linear, rows)) : std::nullopt);
  const Value places =
      scatter(indexed(flat, 0, {order}, Negative::is_error), Op::select, counting(flat, flat.size(0)));
  const Value each =
      take(through(experts.down, hidden), 0, {reshape(places, chosen.shape())}, Negative::is_error);
  return reshape(reduce(Op::add, each * unsqueeze(experts.shares, {2}), {1}, KeepDims::no),
                 c.input(0).shape());
}

Value shares_of(const Call& c, Value weights, Value chosen) {
  const Value own = take_along(weights, 1, chosen, Negative::is_error);
  return c.flag("normalize_routing_weights") ? own / reduce(Op::add, own, {1}, KeepDims::yes) : own;
}

/// After the tokens and the router's scores, the inputs are each layer's weights and bias.
Value plain_mixture(const Call& c) {
  const auto layers = [&](size_t first) {
    return Layers{[&c, first](const Sym& expert) { return select(c.input(first, 3), 0, expert); },
                  c.optional_input(first + 1)};
  };
  const Value chosen = chosen_experts(c);
  return mixture(c, chosen,
                 {layers(2), layers(4), c.has_input(6) ? std::optional(layers(6)) : std::nullopt,
                  shares_of(c, softmax(c.input(1), 1, MaskedRow::nan), chosen)});
}

/// Each layer has its codes, scales and bias from input 2 on, and its zero points from 11 on. A scale is for
/// a row, or for each block of one.
Layers quantized_layers(const Call& c, size_t number) {
  const size_t first = 2 + 3 * number;
  const int64_t bits =
      c.integer(fmt::format("fc{}_expert_weight_bits", number + 1), c.integer("expert_weight_bits", 4));
  require<Unsupported>(bits == 2 || bits == 4 || bits == 8, "{} bits are not implemented", bits);
  const auto weights_of = [&c, number, first, bits = static_cast<int>(bits)](const Sym& expert) {
    const Value bytes = select(c.input(first, 3), 0, expert);
    const Value codes = unpack_fields(bytes, bits, bytes.size(1) * (8 / bits), DType::uint8);
    const Value scales = select(c.input(first + 1), 0, expert);
    const Value zeros = c.has_input(11 + number) ? unpack_fields(select(c.input(11 + number), 0, expert),
                                                                 bits, scales.size(-1), DType::uint8)
                                                 : full(c.graph, {}, literal(DType::uint8, 1 << (bits - 1)));
    const auto spread = [&](Value x) {
      return scales.rank() == 1 ? spread_along(x, codes, 0)
                                : spread_along(x, codes, 1, c.constant(codes.size(1) / scales.size(1)));
    };
    return dequantize(codes, {spread(scales), spread(zeros)});
  };
  return {weights_of, c.optional_input(first + 2)};
}

/// Unless input 14 gives the shares, they are a softmax over the chosen experts alone.
Value quantized_mixture(const Call& c) {
  c.choice("quant_type", {"int"});
  require<Unsupported>(c.integer("weights_prepacked", 0) <= 0, "prepacked weights are not implemented");
  const Value chosen = chosen_experts(c);
  const Value shares =
      c.has_input(14) ? shares_of(c, c.input(14, 2), chosen)
                      : softmax(take_along(c.input(1), 1, chosen, Negative::is_error), 1, MaskedRow::nan);
  return mixture(c, chosen,
                 {quantized_layers(c, 0), quantized_layers(c, 1),
                  c.has_input(8) ? std::optional(quantized_layers(c, 2)) : std::nullopt, shares});
}

}  // namespace

void add_microsoft_experts(Table& t) {
  t["com.microsoft.MoE"] = in_float32(plain_mixture);
  t["com.microsoft.QMoE"] = in_float32(quantized_mixture);
}

}  // namespace strop::onnx
