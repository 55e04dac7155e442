#include "passes/rewrite.h"

namespace strop {

Graph rewrite(const Graph& graph, const std::function<int(Graph& result, int id, Node node)>& replace) {
  Graph result = graph;
  result.nodes.clear();
  std::vector<int> new_ids;
  for (Node node : graph.nodes) {
    node.body = renumber_tensors(node.body, [&](int id) { return new_ids.at(id); });
    new_ids.push_back(replace(result, length(new_ids), std::move(node)));
  }
  for (Output& output : result.outputs) output.node = new_ids[output.node];
  return result;
}

bool is_identity(const Graph& graph, const Scalar& x, const Node& reader) {
  return is_plain_load(x) && graph.nodes[x->tensor].shape == reader.shape &&
         x->indices == as_indices(axes_of(reader));
}

bool may_fault(const Scalar& body) {
  return any_part(
      body, [](const Scalar& x) { return !x->limits.empty() || (x->op == Op::div && is_integer(x->dtype)); });
}

}  // namespace strop
