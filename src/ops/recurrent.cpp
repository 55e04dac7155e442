#include "ops/recurrent.h"

#include "ops/linear.h"
#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

Value tanh(Value x) { return pointwise(Op::tanh, {x}); }
std::vector<Value> gates_of(Value x, int count) { return split(x, -1, Shape(count, x.size(-1) / count)); }

/// `input` has been multiplied by its weights already.
std::vector<Value> next_states(Cell cell, Value input, const std::vector<Value>& states,
                               const CellWeights& weights) {
  const Value hidden = linear(states[0], weights.hidden, weights.hidden_bias);
  if (cell == Cell::gru) {
    const std::vector<Value> a = gates_of(input, 3);
    const std::vector<Value> b = gates_of(hidden, 3);
    const Value candidate = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]);
    return {(states[0] - candidate) * sigmoid(a[1] + b[1]) + candidate};
  }
  if (cell != Cell::lstm) return {cell == Cell::tanh ? tanh(hidden + input) : relu(hidden + input)};
  const std::vector<Value> gates = gates_of(hidden + input, 4);
  const Value memory = sigmoid(gates[1]) * states.at(1) + sigmoid(gates[0]) * tanh(gates[2]);
  const Value output = sigmoid(gates[3]) * tanh(memory);
  return {weights.projection ? linear(output, *weights.projection, std::nullopt) : output, memory};
}

}  // namespace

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
  const std::vector<Value> next = body(step, states);
  std::vector<Value> histories;
  for (size_t n = 0; n < initial.size(); ++n) {
    require(next.at(n).shape() == initial[n].shape() && next[n].dtype() == initial[n].dtype(),
            "loop: a state changes its shape or type");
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

Recurrence recur(Cell cell, Value x, const std::vector<Value>& states, const CellWeights& weights,
                 bool backwards) {
  require_float("recurrent layer", x);
  const Sym count = x.size(0);
  const Value inputs = linear(x, weights.input, weights.input_bias);  // for all steps, in one matmul
  const std::vector<Value> histories =
      loop(count, states, [&](const Sym& step, const std::vector<Value>& current) {
        const Value input = map(*x.graph, {1, inputs.size(1), inputs.size(2)}, [&](const Index& i) {
          return inputs({backwards ? count - 1 - step : step, i[1], i[2]});
        });
        return next_states(cell, input, current, weights);
      });
  const Value outputs = slice(histories[0], 0, 1, INT64_MAX, 1);
  Recurrence result{backwards ? flip(outputs, {0}) : outputs, {}};
  for (const Value history : histories) result.states.push_back(slice(history, 0, count, INT64_MAX, 1));
  return result;
}

}  // namespace strop::ops
