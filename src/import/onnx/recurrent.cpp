#include <cmath>

#include "import/onnx/call.h"

// RNN, GRU and LSTM.

namespace strop::onnx {
namespace {

using namespace ops;

enum class Network : uint8_t { rnn, gru, lstm };

/// Those that take an alpha or a beta take the next of the node's lists, or else their operator's default.
std::vector<Activation> activations_of(const Call& c, const std::vector<std::string>& names) {
  std::vector<float> alphas = c.reals("activation_alpha");
  std::vector<float> betas = c.reals("activation_beta");
  const auto next = [](std::vector<float>& values, double absent) {
    if (values.empty()) return absent;
    const double first = values.front();
    values.erase(values.begin());
    return first;
  };
  const auto named = [&](const std::string& name) -> Activation {
    if (name == "sigmoid") return sigmoid;
    if (name == "tanh") return [](Value x) { return tanh(x); };
    if (name == "relu") return relu;
    if (name == "softplus") return softplus;
    if (name == "softsign") return [](Value x) { return x / (abs(x) + 1); };
    if (name == "elu") return [a = next(alphas, 1)](Value x) { return elu(x, a); };
    if (name == "leakyrelu") return [a = next(alphas, 0.01)](Value x) { return leaky_relu(x, a); };
    if (name == "thresholdedrelu")
      return [a = next(alphas, 1)](Value x) { return where(less(number_like(x, a), x), x, 0); };
    if (name == "affine") return [a = next(alphas, 1), b = next(betas, 0)](Value x) { return x * a + b; };
    if (name == "scaledtanh")
      return [a = next(alphas, 1), b = next(betas, 1)](Value x) { return tanh(x * b) * a; };
    if (name == "hardsigmoid")
      return [a = next(alphas, 0.2), b = next(betas, 0.5)](Value x) { return hard_sigmoid(x, a, b); };
    fail<Unsupported>("activation '{}' is not implemented", name);
  };
  std::vector<Activation> activations;
  for (std::string name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    activations.push_back(named(name));
  }
  return activations;
}

/// One direction of a layer. Gates lie side by side: z, r, h in a GRU, and i, o, f, c in an LSTM.
class Layer {
 public:
  Layer(const Call& c, Network network, int direction, std::vector<Activation> activations)
      : c_(c),
        network_(network),
        direction_(direction),
        activations_(std::move(activations)),
        hidden_(part(2, 3)),
        width_(hidden_.size(1)) {}

  /// The product of the inputs of all steps with their weights.
  Value projected(Value x) const { return linear(x, part(1, 3), bias(0)); }

  std::vector<Value> next(Value input, const std::vector<Value>& states) const {
    if (network_ == Network::gru) return {next_of_gru(input, states[0])};
    const Value sums = linear(states[0], hidden_, bias(1)) + input;
    if (network_ == Network::rnn) return {clipped(0)(sums)};
    const std::vector<Value> gates = split(sums, -1, Shape(4, width_));
    LstmVariant variant{.couples_gates = c_.flag("input_forget")};
    if (c_.has_input(7)) {
      const std::vector<Value> weights = split(part(7, 2), 0, Shape(3, width_));
      variant.peepholes = {weights[0], weights[1], weights[2]};
    }
    return lstm_cell({gates[0], gates[1], gates[2]}, gates[3], states[1],
                     {clipped(0), clipped(1), activations_[2]}, variant);
  }

  const Sym& width() const { return width_; }
  size_t state_count() const { return network_ == Network::lstm ? 2 : 1; }

 private:
  /// This direction's part of an input.
  Value part(size_t position, int rank) const { return select(c_.input(position, rank), 0, direction_); }

  /// 0 for the input's, and 1 for the state's.
  std::optional<Value> bias(int which) const {
    return c_.has_input(3) ? std::optional(split(part(3, 2), 0, Shape(2, hidden_.size(0)))[which])
                           : std::nullopt;
  }

  Activation clipped(int which) const {
    const double limit = c_.real("clip", HUGE_VAL);
    if (limit == HUGE_VAL) return activations_[which];
    return [limit, activation = activations_[which]](Value x) {
      return activation(clamp(x, number_like(x, -limit), number_like(x, limit)));
    };
  }

  Value next_of_gru(Value input, Value state) const {
    const auto recurrent = [&](Value x, int first, int end) {
      const auto rows = [&](Value all) { return slice(all, 0, first * width_, end * width_, 1); };
      const std::optional<Value> biases = bias(1);
      return linear(x, rows(hidden_), biases ? std::optional(rows(*biases)) : std::nullopt);
    };
    const bool resets_product = c_.flag("linear_before_reset");
    const int together = resets_product ? 3 : 2;  // gates whose products with the state need no other gate
    const std::vector<Value> of_input = split(input, -1, Shape(3, width_));
    const std::vector<Value> of_state = split(recurrent(state, 0, together), -1, Shape(together, width_));
    const auto candidate = [&](Value reset) {
      return of_input[2] + (resets_product ? reset * of_state[2] : recurrent(reset * state, 2, 3));
    };
    return gru_cell(of_input[1] + of_state[1], of_input[0] + of_state[0], candidate, state,
                    {clipped(0), clipped(1), {}});
  }

  const Call& c_;
  Network network_;
  int direction_;
  std::vector<Activation> activations_;
  Value hidden_;
  Sym width_;
};

/// An input or output with its batch axis where layout 0 has it.
Value time_first(const Call& c, Value x) { return c.flag("layout") ? transpose(x, 0, 1) : x; }

Recurrence run_direction(const Call& c, const Layer& layer, int direction, bool backwards) {
  const Value x = time_first(c, c.input(0, 3));
  const Shape row{1, x.size(1), layer.width()};
  std::vector<Value> states;
  constexpr size_t first_state = 5;  // among the inputs
  for (size_t position = first_state; position < first_state + layer.state_count(); ++position) {
    states.push_back(c.has_input(position)
                         ? reshape(select(time_first(c, c.input(position, 3)), 0, direction), row)
                         : full(c.graph, row, literal(x.dtype(), 0.0)));
  }
  const std::optional<Value> lengths =
      c.has_input(4) ? std::optional(checked_below(c.input(4, 1), x.size(0) + 1)) : std::nullopt;
  Recurrence result =
      run_steps(layer.projected(x), states, backwards, lengths,
                [&](Value input, const std::vector<Value>& current) { return layer.next(input, current); });
  if (!lengths && never_negative(x.size(0) - 1)) return result;
  // As in ONNX Runtime, an empty sequence ends in zeros, and not in its initial state.
  const Value has_steps = less(whole(x, 0), lengths ? unsqueeze(*lengths, {1}) : whole(x, x.size(0)));
  for (Value& state : result.states) state = where(has_steps, state, 0);
  return result;
}

Translation recurrent_layer(Network network, const std::vector<std::string>& usual_activations) {
  return in_float32([network, usual_activations](const Call& c) {
    const std::string way = c.choice("direction", {"forward", "reverse", "bidirectional"});
    const int directions = way == "bidirectional" ? 2 : 1;
    const auto each = std::ssize(usual_activations);
    std::vector<std::string> names =
        c.attribute("activations") != nullptr ? c.attribute("activations")->texts : usual_activations;
    while (length(names) < directions * each) names.push_back(usual_activations[names.size() % each]);
    const std::vector<Activation> activations = activations_of(c, names);
    std::vector<Value> outputs;
    std::vector<std::vector<Value>> states;
    for (int direction = 0; direction < directions; ++direction) {
      const Layer layer(
          c, network, direction,
          {activations.begin() + direction * each, activations.begin() + (direction + 1) * each});
      const Recurrence result = run_direction(c, layer, direction, direction == 1 || way == "reverse");
      outputs.push_back(result.outputs);
      states.resize(result.states.size());
      for (size_t n = 0; n < states.size(); ++n) states[n].push_back(result.states[n]);
    }
    Items results = c.flag("layout") ? move_axis(stack(outputs, 1), 2, 0) : stack(outputs, 1);
    for (const std::vector<Value>& state : states) results.emplace_back(time_first(c, concat(state, 0)));
    return results;
  });
}

}  // namespace

void add_recurrent(Table& t) {
  t["RNN"] = recurrent_layer(Network::rnn, {"Tanh"});
  t["GRU"] = recurrent_layer(Network::gru, {"Sigmoid", "Tanh"});
  t["LSTM"] = recurrent_layer(Network::lstm, {"Sigmoid", "Tanh", "Tanh"});
}

}  // namespace strop::onnx
