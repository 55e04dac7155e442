#pragma once

#include "ops/value.h"

namespace strop::ops {

using LoopBody = std::function<std::vector<Value>(const Sym& step, const std::vector<Value>& states)>;

/// Runs `body` `count` times. Each state has a leading axis of size 1. The result for each holds its initial
/// value along that axis, and then its value after each step.
std::vector<Value> loop(const Sym& count, const std::vector<Value>& initial, const LoopBody& body);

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

/// The same for training, on inputs that have been multiplied by their weights. It gives the history of each
/// state, and then of the first one times `weight`, which starts with zeros.
std::vector<Value> wind(Cell cell, Value inputs, std::vector<Value> states, Value weight,
                        std::optional<Value> bias);

/// The way back. `gradients` are by each state's history, through all but the later steps. It gives those
/// through the later steps too, and then those by each step's product with `weight`, which end with zeros.
///
/// `slopes` are the derivatives of each step's new state by that product; an LSTM's are of its cell, but for
/// the last gate. `links` are an LSTM's output by its cell and its cell by the earlier one, or a GRU's output
/// by the earlier one.
std::vector<Value> unwind(Cell cell, const std::vector<Value>& gradients, Value weight, Value slopes,
                          const std::vector<Value>& links);

}  // namespace strop::ops
