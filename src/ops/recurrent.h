#pragma once

#include "ops/value.h"

namespace strop::ops {

using LoopBody = std::function<std::vector<Value>(const Sym& step, const std::vector<Value>& states)>;

/// Runs `body` `count` times. Each state has a leading axis of size 1. The result for each holds its initial
/// value along that axis, and then its value after each step.
std::vector<Value> loop(const Sym& count, const std::vector<Value>& initial, const LoopBody& body);

using Activation = std::function<Value(Value)>;

struct CellActivations {
  Activation gate;
  Activation candidate;
  Activation output;  ///< of an LSTM's memory
};

/// One value for each of an LSTM's gates.
struct LstmGates {
  Value input;
  Value output;
  Value forget;
};

struct LstmVariant {
  std::optional<LstmGates> peepholes{};  ///< weights by which the gates also see the memory
  bool couples_gates = false;            ///< forget = 1 - input
};

/// The next output and memory. `sums` and `candidate` are before their activations.
std::vector<Value> lstm_cell(const LstmGates& sums, Value candidate, Value memory,
                             const CellActivations& activations, const LstmVariant& variant);

/// The next state. `reset` and `update` are before their activations, and so is what `candidate` makes of the
/// reset gate.
Value gru_cell(Value reset, Value update, const std::function<Value(Value)>& candidate, Value state,
               const CellActivations& activations);

enum class Cell : uint8_t { tanh, relu, gru, lstm };

/// As PyTorch lays them out: the gates are stacked along the rows, as r, z, n or as i, f, g, o.
struct CellWeights {
  Value input;
  Value hidden;
  std::optional<Value> input_bias{};
  std::optional<Value> hidden_bias{};
  std::optional<Value> projection{};  ///< of an LSTM's output
};

struct Recurrence {
  Value outputs;              ///< [time, batch, width]
  std::vector<Value> states;  ///< after the last step
};

using RecurrentStep = std::function<std::vector<Value>(Value input, const std::vector<Value>& states)>;

/// Steps through inputs[time, batch, width], and gives the first state as each step's output. Past an entry's
/// length, its states stay as they are and its outputs are zero.
Recurrence run_steps(Value inputs, const std::vector<Value>& states, bool backwards,
                     std::optional<Value> lengths, const RecurrentStep& step);

/// One layer in one direction over x[time, batch, width]. `states` are [1, batch, width]: the output, and for
/// an LSTM also its cell.
Recurrence recur(Cell cell, Value x, const std::vector<Value>& states, const CellWeights& weights,
                 bool backwards);

/// The forward pass of such a layer in training, on inputs that have been multiplied by their weights. It
/// gives the history of each state. A last history starts with zeros, and then has each step's product of the
/// first state with `weight`.
std::vector<Value> recurrent_forward(Cell cell, Value inputs, std::vector<Value> states, Value weight,
                                     std::optional<Value> bias);

/// The backward pass of `recurrent_forward`. `gradients` are those of each state's history, without what
/// flows back through later steps. It gives them with that added, and then the gradients of each step's
/// product with `weight`, which end with zeros.
///
/// With h the output, c an LSTM's cell state and p = h[t-1] × weightᵀ + bias:
///
///            gate_derivatives                                state_derivatives
///     LSTM   ∂c[t]/∂p for gates i, f, g and ∂h[t]/∂p for o   ∂h[t]/∂c[t], ∂c[t]/∂c[t-1]
///     GRU    ∂h[t]/∂p                                        ∂h[t]/∂h[t-1] with p held fixed
///     other  ∂h[t]/∂p                                        none
std::vector<Value> recurrent_backward(Cell cell, const std::vector<Value>& gradients, Value weight,
                                      Value gate_derivatives, const std::vector<Value>& state_derivatives);

}  // namespace strop::ops
