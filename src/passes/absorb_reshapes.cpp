#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

/// Whether the view is a reshape that adds axes and keeps the last, as from [b × n, c] to [b, n, c].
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

/// The load of a contraction in a map that only adds a bias to it.
Scalar biased_sum(const Graph& graph, const Node& node) {
  if (node.kind != NodeKind::map || node.body->op != Op::add) return {};
  const Scalar& sum = node.body->operands[0];
  const bool fits = is_identity(graph, sum, node) && graph.nodes[sum->tensor].kind == NodeKind::contract;
  return fits ? sum : Scalar();
}

/// The node, computed at the indices that the view reads.
Node in_shape_of(const Node& view, Node node) {
  node.body = substitute(node.body, pair_up(axes_of(node), view.body->indices));
  node.shape = view.shape;
  return node;
}

}  // namespace

Graph absorb_reshapes(const Graph& graph) {
  const std::vector<std::vector<int>> users = users_of(graph);
  const auto has_one_reader = [&](int id) { return users[id].size() == 1 && !is_output(graph, id); };
  return rewrite(graph, [&](Graph& result, int id, Node node) {
    if (node.kind != NodeKind::view) return result.add(std::move(node));
    const int old_source = graph.nodes[id].body->tensor;
    const Node source = result.nodes[node.body->tensor];
    if (!has_one_reader(old_source) || !splits_leading_axes(node, source)) return result.add(std::move(node));
    if (source.kind == NodeKind::contract) return result.add(in_shape_of(node, source));
    const Scalar old_sum = biased_sum(graph, graph.nodes[old_source]);
    if (!old_sum || !has_one_reader(old_sum->tensor)) return result.add(std::move(node));
    const int sum = result.add(in_shape_of(node, result.nodes[source.body->operands[0]->tensor]));
    Node biased = in_shape_of(node, source);
    biased.body = load(sum, source.dtype, as_indices(axes_of(node))) + biased.body->operands[1];
    return result.add(std::move(biased));
  });
}

}  // namespace strop
