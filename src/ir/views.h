#pragma once

#include "ir/graph.h"

// What lies behind views, and behind the updates of a tensor.

namespace strop {

/// The same element as a load of a node that is no view. Any other expression stays as it is.
Scalar through_views(const Graph& graph, Scalar access);

/// The node that this one is an unchanged view of, or else itself.
int original_of(const Graph& graph, int id);

/// The input from which this node follows by scatters and maps of one element at a time, if any. An input
/// follows from itself.
std::optional<int> updated_input(const Graph& graph, int id);

}  // namespace strop
