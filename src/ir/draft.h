#pragma once

#include <set>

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

/// Adds the registers that the action reads, and those that any action within its blocks reads.
void add_operands(const Action& action, std::set<int>& operands);

/// The last step in making a flow: numbers its registers, and marks where each dies or is an output.
void settle_registers(Flow& flow);

}  // namespace strop
