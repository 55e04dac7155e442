#include "passes/factors.h"

namespace strop {
namespace {

/// Bounds the work for a factor, and the size of the kernel that packs it.
constexpr int longest_chain = 16;
constexpr int most_written_out_cost = 100;

}  // namespace

bool only_moves(const Node& node) {
  return node.is_map() && is_plain_load(pads_with_zeros(node.body) ? node.body->operands[0] : node.body);
}

bool Known::operator()(const Graph& graph, const Scalar& x) {
  while (nodes_.size() < graph.nodes.size())
    nodes_.push_back(is_constant(graph.nodes[nodes_.size()], nodes_));
  return is_constant(x, nodes_);
}

Scalar body_at(const Graph& graph, const Scalar& access) {
  const Node& node = graph.nodes[access->tensor];
  return substitute(node.body, pair_up(axes_of(node), access->indices));
}

/// It takes the same steps as `redirected`, so it must not let `when` simplify any away.
std::optional<Source> source_of(const Graph& graph, const Scalar& factor) {
  Source source{factor, {}};
  Substitution axes;
  for (int step = 0; step < longest_chain; ++step) {
    const Scalar x = source.element;
    std::vector<Sym> indices = x->indices;
    for (Sym& index : indices) index = substitute(index, axes);
    if (pads_with_zeros(x)) {
      std::ranges::remove_copy_if(indices, std::back_inserter(source.conditions), never_negative);
      source.element = x->operands[0];
      continue;
    }
    if (!is_plain_load(x)) break;
    const Node& node = graph.nodes[x->tensor];
    if (!only_moves(node)) return Source{load(x->tensor, x->dtype, indices), source.conditions};
    axes = pair_up(axes_of(node), indices);
    source.element = node.body;
  }
  return std::nullopt;
}

Scalar redirected(Graph& graph, const Scalar& factor, int source, const Scalar& fill) {
  if (pads_with_zeros(factor))
    return when(factor->indices, redirected(graph, factor->operands[0], source, fill), fill);
  Node node = graph.nodes[factor->tensor];
  if (!only_moves(node)) return load(source, fill->dtype, factor->indices);
  node.body = redirected(graph, node.body, source, fill);
  return load(graph.add(std::move(node)), fill->dtype, factor->indices);
}

Scalar written_out(const Graph& graph, const Scalar& factor) {
  Scalar result = factor;
  for (int step = 0; step < longest_chain; ++step) {
    const Scalar longer = replace_loads(result, [&](const Scalar& access) {
      const bool is_summed = uses_kind(access->indices, VarKind::reduce);
      return is_summed && is_plain_load(access) && graph.nodes[access->tensor].is_map()
                 ? body_at(graph, access)
                 : access;
    });
    if (longer == result || cost_of(longer) > most_written_out_cost) break;
    result = longer;
  }
  return result;
}

bool gains_from_int7(const Node& contraction, const Target& target) {
  return target.rates.int7 > target.rates.int8 && std::ranges::count(contraction.reduced, Sym(3)) < 2;
}

bool has_own_axis(const Node& contraction, const Scalar& factor, const Scalar& other) {
  return std::ranges::any_of(axes_of(contraction),
                             [&](const Var& axis) { return uses(factor, axis) && !uses(other, axis); });
}

Scalar add_rows(Graph& graph, const Node& matmul, const Scalar& data) {
  std::vector<Var> axes = axes_of(matmul);
  std::erase_if(axes, [&](const Var& axis) { return !uses(data, axis); });
  axes.push_back(reduce_axes_of(matmul)[0]);
  Node rows{.shape = extents_of(axes)};
  rows.body = substitute(data, pair_up(axes, as_indices(axes_of(rows))));
  return load(graph.add(std::move(rows)), data->dtype, as_indices(axes));
}

Scalar add_along_used_axes(Graph& graph, Node node) {
  std::vector<Sym> indices;
  for (const Var& axis : axes_of(node)) {
    const bool is_used = uses(node.body, axis);
    indices.push_back(is_used ? Sym(axis) : 0);
    if (!is_used) node.shape[axis.id] = 1;
  }
  const DType dtype = node.body->dtype;
  return load(graph.add(std::move(node)), dtype, indices);
}

Scalar hoisted(Graph& graph, const Node& reader, const Scalar& x) {
  if (x->op == Op::literal || x->op == Op::load) return x;
  return add_along_used_axes(graph, {.shape = reader.shape, .body = x, .name = reader.name});
}

}  // namespace strop
