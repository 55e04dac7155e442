#pragma once

#include "ir/graph.h"

namespace strop {

/// Throws an Error that names the first node to break the rules of the IR.
void verify(const Graph& graph);

}  // namespace strop
