#pragma once

#include "ir/graph.h"
#include "runtime/flow.h"

namespace strop {

/// A model as one graph, and a flow of everything that a graph cannot express. The flow has no run action
/// yet, and its registers are the graph's nodes. Each parameter or result of the flow is an input of the
/// graph.
struct Draft {
  Graph graph;
  Flow flow;
};

}  // namespace strop
