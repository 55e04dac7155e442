#include "ir/views.h"

namespace strop {

Scalar through_views(const Graph& graph, Scalar access) {
  while (is_plain_load(access) && graph.nodes[access->tensor].kind == NodeKind::view) {
    const Node& view = graph.nodes[access->tensor];
    access = substitute(view.body, pair_up(axes_of(view), access->indices));
  }
  return access;
}

int original_of(const Graph& graph, int id) {
  const Node& node = graph.nodes[id];
  const std::vector<Sym> own = as_indices(axes_of(node));
  const Scalar source = through_views(graph, load(id, node.dtype, own));
  return graph.nodes[source->tensor].shape == node.shape && source->indices == own ? source->tensor : id;
}

std::optional<int> updated_input(const Graph& graph, int id) {
  for (;;) {
    const Node& node = graph.nodes[id = original_of(graph, id)];
    if (node.kind == NodeKind::input) return id;
    if (node.kind != NodeKind::scatter && node.kind != NodeKind::map) return std::nullopt;
    const std::vector<Scalar> loads = loads_in(node.is_map() ? node.body : base_of_update(node.body));
    const auto source = std::ranges::find_if(loads, [&](const Scalar& x) {
      return graph.nodes[x->tensor].shape == node.shape && x->indices == as_indices(axes_of(node));
    });
    if (source == loads.end()) return std::nullopt;
    id = (*source)->tensor;
  }
}

}  // namespace strop
