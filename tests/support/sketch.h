#pragma once

#include "ops/ops.h"
#include "support/harness.h"

namespace strop::test {

/// A graph written with the operator library.
struct Sketch {
  ops::Value input(const Shape& shape) {
    return {&graph, graph.add_input("x", DType::float32, shape, first_integers(length(shape)))};
  }
  ops::Value weight(const Shape& shape) { return {&graph, graph.add_weight("w", DType::float32, shape)}; }

  /// Of stride 1, with padding that keeps the size.
  ops::Value convolve_3x3(ops::Value x, int64_t channels) {
    return ops::convolution(x, weight({channels, x.size(1), 3, 3}), weight({channels}),
                            {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1);
  }

  /// With seeded weights.
  Compiled compile(ops::Value result, const CompileOptions& options = {}) {
    graph.outputs = {{"y", result.id, first_integers(result.rank())}};
    Random random(1);
    weights = random_arrays(random, graph, NodeKind::weight);
    return compile_with(graph, weights, options);
  }

  /// Whether it agrees with the interpreter on seeded inputs, at these values of the dynamic sizes.
  testing::AssertionResult is_right(const Compiled& compiled, const std::vector<int64_t>& sizes = {}) const {
    Random random(2);
    const std::vector<Array> inputs = random_arrays(random, graph, NodeKind::input, sizes);
    return agree(run(*compiled.program, inputs), interpret(graph, inputs, weights), 1e-5);
  }

  Graph graph;
  std::vector<Array> weights;
};

inline int steps_of(const Compiled& compiled) { return length(compiled.program->plan().run.steps); }

}  // namespace strop::test
