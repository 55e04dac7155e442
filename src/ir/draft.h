#pragma once

#include <map>
#include <set>

#include "ir/graph.h"
#include "runtime/flow.h"

namespace strop {

/// A model as one graph, and a flow of everything that a graph cannot express. The flow has no run action
/// yet, and its registers are the graph's nodes. Each parameter or result of the flow is an input of the
/// graph. If it has no action at all, the graph is the whole model, and has its outputs.
struct Draft {
  Graph graph;
  Flow flow;
  /// The order in memory of each computed node that an action reads otherwise than row-major. It is empty to
  /// let the compiler choose.
  std::map<int, std::vector<int>> orders{};

  bool is_static() const { return flow.main.actions.empty(); }
};

Draft draft_of(Graph graph);

/// Adds the registers that the action reads, and those that any action within its blocks reads.
void add_operands(const Action& action, std::set<int>& operands);

/// The last step in making a flow: numbers its registers, and marks where each dies or is an output.
void settle_registers(Flow& flow);

/// A finished flow, with the actions of `callee` in the place of its call. Their programs are numbered from
/// `first_program` on.
Flow with_call_inlined(Flow flow, Flow callee, int first_program);

}  // namespace strop
