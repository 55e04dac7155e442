#pragma once

#include "driver/compile.h"

// What each of a graph's layers takes under a lowering. A kernel that is no layer counts for the next one, so
// conversions count for the layer that needs them.

namespace strop {

/// In cycles, by the analytic model. `graph` has been simplified.
std::vector<double> predicted_layer_times(const Graph& graph, const CompileOptions& options);

/// In seconds, within whole runs on these inputs.
std::vector<double> measured_layer_times(const Graph& graph, std::span<const void* const> weights,
                                         std::span<const TensorView> inputs, const CompileOptions& options);

}  // namespace strop
