#include "ops/recurrent.h"

#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

std::vector<Value> gates_of(Value x, int count) { return split(x, -1, Shape(count, x.size(-1) / count)); }

/// One step of a cell. `input` and `hidden` are the input and the first state, times their weights.
std::vector<Value> next_states(Cell cell, Value input, Value hidden, const std::vector<Value>& states) {
  const Activation squash = [](Value x) { return tanh(x); };
  const CellActivations usual{sigmoid, squash, squash};
  if (cell == Cell::gru) {
    const std::vector<Value> a = gates_of(input, 3);
    const std::vector<Value> b = gates_of(hidden, 3);
    const auto candidate = [&](Value reset) { return a[2] + reset * b[2]; };
    return {gru_cell(a[0] + b[0], a[1] + b[1], candidate, states[0], usual)};
  }
  if (cell != Cell::lstm) return {cell == Cell::tanh ? tanh(hidden + input) : relu(hidden + input)};
  const std::vector<Value> sums = gates_of(hidden + input, 4);
  return lstm_cell({.input = sums[0], .output = sums[3], .forget = sums[1]}, sums[2], states.at(1), usual,
                   {});
}

/// x[time], with a leading axis of size 1.
Value row_at(Value x, const Sym& time) {
  return map(*x.graph, {1, x.size(1), x.size(2)}, [&](const Index& i) { return x({time, i[1], i[2]}); });
}

Value zeros_like_row(Value x) { return full(*x.graph, {1, x.size(1), x.size(2)}, literal(x.dtype(), 0.0)); }

}  // namespace

std::vector<Value> lstm_cell(const LstmGates& sums, Value candidate, Value memory,
                             const CellActivations& activations, const LstmVariant& variant) {
  const auto gate = [&](Value LstmGates::* which, Value seen) {
    return activations.gate(variant.peepholes ? sums.*which + (*variant.peepholes).*which * seen
                                              : sums.*which);
  };
  const Value admitted = gate(&LstmGates::input, memory);
  const Value kept = variant.couples_gates ? -admitted + 1 : gate(&LstmGates::forget, memory);
  const Value next = kept * memory + admitted * activations.candidate(candidate);
  return {gate(&LstmGates::output, next) * activations.output(next), next};
}

Value gru_cell(Value reset, Value update, const std::function<Value(Value)>& candidate, Value state,
               const CellActivations& activations) {
  const Value proposed = activations.candidate(candidate(activations.gate(reset)));
  return (state - proposed) * activations.gate(update) + proposed;
}

std::vector<Value> loop(const Sym& count, const std::vector<Value>& initial, const LoopBody& body) {
  Graph& graph = *initial.at(0).graph;
  const Sym step = graph.add_size("step", 0, largest_size, 0);
  std::vector<Value> states;
  for (const Value start : initial) {
    const int number = length(graph.nodes);
    states.push_back(
        {&graph,
         graph.add(
             {.kind = NodeKind::carried, .dtype = start.dtype(), .shape = start.shape(), .number = number})});
  }
  std::vector<Value> next = body(step, states);
  for (size_t n = 0; n < initial.size(); ++n) {
    if (next.at(n).shape() == initial[n].shape()) continue;
    for (int axis = 0; axis < initial[n].rank(); ++axis)
      unify(graph, next[n].size(axis), initial[n].size(axis), "loop: a state changes its shape");
    next[n] = map(graph, initial[n].shape(), next[n]);
  }
  std::vector<Value> histories;
  for (size_t n = 0; n < initial.size(); ++n) {
    require(next.at(n).rank() == initial[n].rank() && next[n].dtype() == initial[n].dtype(),
            "loop: a state changes its axes or type");
    Node node{.kind = NodeKind::loop, .shape = initial[n].shape()};
    node.shape[0] = count + 1;
    Index row = as_indices(axes_of(node));
    row[0] = 0;
    node.body = Scalar({.op = Op::iterate,
                        .dtype = initial[n].dtype(),
                        .operands = {initial[n](row), states[n](row), next[n](row)},
                        .indices = {step}});
    histories.push_back({&graph, graph.add(std::move(node))});
  }
  return histories;
}

Recurrence run_steps(Value inputs, const std::vector<Value>& states, bool backwards,
                     std::optional<Value> lengths, const RecurrentStep& step) {
  const Sym count = inputs.size(0);
  const auto is_within_length = [&](Value time) {
    return less(time, unsqueeze(lengths.value_or(time), {1}));
  };
  const std::vector<Value> histories =
      loop(count, states, [&](const Sym& n, const std::vector<Value>& current) {
        const Sym time = backwards ? count - 1 - n : n;
        std::vector<Value> next = step(row_at(inputs, time), current);
        for (size_t i = 0; i < next.size() && lengths; ++i)
          next[i] = where(is_within_length(whole(inputs, time)), next[i], current[i]);
        return next;
      });
  const Value outputs = slice(histories[0], 0, 1, INT64_MAX, 1);
  Recurrence result{backwards ? flip(outputs, {0}) : outputs, {}};
  if (lengths) result.outputs = where(is_within_length(positions_along(outputs, 0)), result.outputs, 0);
  for (const Value history : histories) result.states.push_back(slice(history, 0, count, INT64_MAX, 1));
  return result;
}

Recurrence recur(Cell cell, Value x, const std::vector<Value>& states, const CellWeights& weights,
                 bool backwards) {
  require_float("recurrent layer", x);
  const Value inputs = linear(x, weights.input, weights.input_bias);  // for all steps, in one matmul
  const RecurrentStep step = [&](Value input, const std::vector<Value>& current) {
    std::vector<Value> next =
        next_states(cell, input, linear(current[0], weights.hidden, weights.hidden_bias), current);
    if (weights.projection) next[0] = linear(next[0], *weights.projection, std::nullopt);
    return next;
  };
  return run_steps(inputs, states, backwards, std::nullopt, step);
}

std::vector<Value> recurrent_forward(Cell cell, Value inputs, std::vector<Value> states, Value weight,
                                     std::optional<Value> bias) {
  states.push_back(zeros_like_row(inputs));
  return loop(inputs.size(0), states, [&](const Sym& time, const std::vector<Value>& current) {
    const Value hidden = linear(current[0], weight, bias);
    std::vector<Value> next = next_states(cell, row_at(inputs, time), hidden, current);
    next.push_back(hidden);
    return next;
  });
}

std::vector<Value> recurrent_backward(Cell cell, const std::vector<Value>& gradients, Value weight,
                                      Value gate_derivatives, const std::vector<Value>& state_derivatives) {
  const Sym count = gate_derivatives.size(0);
  const Sym width = weight.size(1);
  std::vector<Value> lasts;
  for (const Value all : gradients) lasts.push_back(row_at(all, count));
  lasts.push_back(zeros_like_row(gate_derivatives));
  std::vector<Value> histories = loop(count, lasts, [&](const Sym& n, const std::vector<Value>& later) {
    const auto now = [&](Value x) { return row_at(x, count - 1 - n); };
    const Value output = later[0];
    const Value memory = cell == Cell::lstm ? later[1] + output * now(state_derivatives[0]) : output;
    const Value by_gate =
        map(*weight.graph, {1, gate_derivatives.size(1), gate_derivatives.size(2) / width, width},
            [&](const Index& i) {
              const Index unit{0, i[1], i[3]};
              return cell == Cell::lstm ? when({2 - i[2]}, memory(unit), output(unit)) : output(unit);
            });
    const Value hidden = reshape(by_gate, later.back().shape()) * now(gate_derivatives);
    const Value earlier = matmul(hidden, weight) + now(gradients[0]);
    if (cell == Cell::lstm)
      return std::vector{earlier, memory * now(state_derivatives[1]) + now(gradients[1]), hidden};
    return std::vector{cell == Cell::gru ? earlier + output * now(state_derivatives[0]) : earlier, hidden};
  });
  for (Value& history : histories) history = flip(history, {0});
  return histories;
}

}  // namespace strop::ops
