#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {

Graph remove_dead_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const Output& output : graph.outputs) live[output.node] = true;
  for (int id = length(graph.nodes) - 1; id >= 0; --id) {
    if (graph.nodes[id].kind == NodeKind::input) live[id] = true;
    if (!live[id]) continue;
    for (const Scalar& access : loads_in(graph.nodes[id].body)) live[access->tensor] = true;
  }
  return rewrite(
      graph, [&](Graph& result, int id, Node node) { return live[id] ? result.add(std::move(node)) : -1; });
}

}  // namespace strop
