#pragma once

#include "driver/compile.h"

// Chooses how each layer of a model becomes int8, from what it meets in real calls.

namespace strop {

struct LayerReport {
  std::string name;
  DataForm::Kind form = DataForm::Kind::float32;
  double sensitivity = 0;  ///< the error of the outputs if this layer alone is int8
};

/// An error is relative to float32, in the L2 norm, and that of the worst output. For an output of integers
/// it is the share that differs.
struct Calibration {
  double tolerance = 0;
  Recipe recipe{};
  std::vector<LayerReport> layers{};
  double error = 0;  ///< with the recipe; for a model of several graphs, that of the worst
};

/// Adds one graph of a model, given the inputs that it had in some calls. Layers stay float32, the most
/// sensitive for their work first, until its error is within the tolerance.
void calibrate(Calibration& calibration, const Graph& graph, std::span<const void* const> weights,
               std::span<const std::vector<TensorView>> calls, CompileOptions options);

}  // namespace strop
