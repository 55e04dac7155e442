#include "import/aten/writes.h"

#include "ir/views.h"

namespace strop::aten {
namespace {

using namespace ops;

/// A scatter on a view of x, as one on x. `element` is the view's.
Value on_base(Value x, const Node& scatter, const std::function<Scalar(const Index&)>& element) {
  ScalarNode update = *scatter.body;
  update.indices = element(update.indices)->indices;
  update.operands.end()[-2] = x(as_indices(axes_of(x.node())));
  return {x.graph, x.graph->add({.kind = NodeKind::scatter,
                                 .shape = x.shape(),
                                 .reduced = scatter.reduced,
                                 .combine = scatter.combine,
                                 .body = Scalar(std::move(update))})};
}

}  // namespace

bool is_written(const Call& c, Value x) {
  for (int id = x.id; !c.written.empty();) {
    const Node& node = c.graph.nodes[id];
    if (node.kind != NodeKind::view && node.kind != NodeKind::scatter) {
      const std::optional<int> input = updated_input(c.graph, id);
      return input && c.written.contains(*input);
    }
    const Scalar& source = node.kind == NodeKind::view ? node.body : base_of_update(node.body);
    if (!is_plain_load(source)) break;
    id = source->tensor;
  }
  return false;
}

Value overwritten(const Selection& part, Value values) {
  const Graph& graph = *values.graph;
  const Node& inner = graph.nodes[original_of(graph, values.id)];
  const bool updates_part = inner.kind == NodeKind::scatter && inner.shape == part.shape &&
                            through_views(graph, base_of_update(inner.body)) ==
                                through_views(graph, part.element(as_indices(axes_of(inner))));
  return updates_part ? on_base(part.source, inner, part.element) : scatter(part, Op::select, values);
}

Value without_round_trip(const Call& c, Value x) {
  if (c.written.empty() || x.node().kind != NodeKind::view) return x;
  const Index own = as_indices(axes_of(x.node()));
  const Scalar outer = through_views(c.graph, x(own));
  const Node& inner = c.graph.nodes[outer->tensor];
  if (inner.kind != NodeKind::scatter || !is_plain_load(base_of_update(inner.body))) return x;
  const auto element = [&](const Index& i) {
    return through_views(c.graph, substitute(base_of_update(inner.body), pair_up(axes_of(inner), i)));
  };
  const Scalar start = element(outer->indices);
  const Value base{&c.graph, start->tensor};
  const bool is_round_trip = base.shape() == x.shape() && product(inner.shape) == product(x.shape()) &&
                             std::ranges::equal(start->indices, own, {}, recombine) && outer->indices != own;
  return is_round_trip && is_written(c, base) ? on_base(base, inner, element) : x;
}

}  // namespace strop::aten
