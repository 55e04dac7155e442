#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

bool splits_leading_axes(const Node& view, const Node& source) {
  const std::vector<Var> axes = axes_of(view);
  const std::vector<Sym>& indices = view.body->indices;
  const auto is_linear = [&](const Sym& index) {
    return std::ranges::all_of(axes, [&](const Var& axis) { return stride_of(index, axis).has_value(); });
  };
  return view.rank() > source.rank() && source.rank() > 0 && view.shape.back() == source.shape.back() &&
         product(view.shape) == product(source.shape) && std::ranges::all_of(indices, is_linear) &&
         flatten(indices, source.shape) == flatten(as_indices(axes), view.shape);
}

}  // namespace

Graph absorb_reshapes(const Graph& graph) {
  const std::vector<std::vector<int>> users = users_of(graph);
  return rewrite(graph, [&](Graph& result, int id, Node node) {
    if (node.kind != NodeKind::view) return result.add(std::move(node));
    const int old_source = graph.nodes[id].body->tensor;
    Node source = result.nodes[node.body->tensor];
    const bool only_reader = users[old_source].size() == 1 && !is_output(graph, old_source);
    if (source.kind != NodeKind::contract || !only_reader || !splits_leading_axes(node, source)) {
      return result.add(std::move(node));
    }
    source.body = substitute(source.body, pair_up(axes_of(source), node.body->indices));
    source.shape = node.shape;
    return result.add(std::move(source));
  });
}

}  // namespace strop
