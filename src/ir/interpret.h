#pragma once

#include "ir/graph.h"

// The reference interpreter: slow, plain and in float64. It is the oracle for tests, and folds small
// constants.

namespace strop {

/// A tensor's values, row-major.
struct Array {
  DType dtype = DType::float32;
  std::vector<int64_t> shape;
  std::vector<Number> values;
};

/// The graph's outputs. Throws an InputError where a compiled program would.
std::vector<Array> interpret(const Graph& graph, const std::vector<Array>& inputs,
                             const std::vector<Array>& weights);

/// The values of a node that uses no symbolic size and loads only constants.
std::vector<Number> interpret_constant(const Graph& graph, const Node& node);

}  // namespace strop
