#include "ir/loops.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {

Graph remove_dead_nodes(const Graph& graph) {
  std::vector<int> loop_of(graph.nodes.size());  // by carried node
  std::vector<int> needed;
  for (const Output& output : graph.outputs) needed.push_back(output.node);
  for (int id = 0; id < length(graph.nodes); ++id) {
    if (graph.nodes[id].kind == NodeKind::input) needed.push_back(id);
    if (graph.nodes[id].kind == NodeKind::loop) loop_of[parts_of_loop(graph.nodes[id]).carried] = id;
  }
  std::vector<bool> live(graph.nodes.size());
  while (!needed.empty()) {
    const int id = needed.back();
    needed.pop_back();
    if (live[id]) continue;
    live[id] = true;
    if (graph.nodes[id].kind == NodeKind::carried) needed.push_back(loop_of[id]);
    for (const Scalar& access : loads_in(graph.nodes[id].body)) needed.push_back(access->tensor);
  }
  return rewrite(
      graph, [&](Graph& result, int id, Node node) { return live[id] ? result.add(std::move(node)) : -1; });
}

}  // namespace strop
