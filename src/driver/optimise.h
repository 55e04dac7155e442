#pragma once

#include "passes/lower_precision.h"

// The order of the graph passes. With STROP_DUMP_IR=1, the graph goes to stderr after each that changes it.

namespace strop {

/// Whether the scale after a layer goes into its weights: see `fold_affine_maps`.
enum class Scales : uint8_t { folded, apart };

/// The first graph passes, after which layers have their final weights.
Graph simplify(const Graph& graph, int opt_level);

/// All the graph passes.
Graph optimise(const Graph& graph, int opt_level, const Target& target = {}, const Lowering& lowering = {},
               Scales scales = Scales::folded);

}  // namespace strop
