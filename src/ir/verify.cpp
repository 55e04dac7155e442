#include "ir/verify.h"

#include "base/error.h"
#include "ir/text.h"

namespace strop {
namespace {

void verify_variables(const std::vector<Sym>& expressions, const std::vector<Var>& scope) {
  for (const Sym& e : expressions) {
    visit_variables(e, [&](const Var& variable) {
      const auto declared = std::ranges::find(scope, variable);
      require(declared != scope.end(), "{} is not in scope", to_string(variable));
      require(declared->extent == variable.extent, "{} has the wrong extent", to_string(variable));
    });
  }
}

void verify_load(const Graph& graph, int id, const Scalar& access) {
  require(access->tensor >= 0 && access->tensor < id, "it loads %{}, which is not earlier", access->tensor);
  const Node& source = graph.nodes[access->tensor];
  require(source.dtype == access->dtype, "it loads %{} with the wrong type", access->tensor);
  require(source.rank() == length(access->indices), "it gives %{} {} indices for {} axes", access->tensor,
          access->indices.size(), source.rank());
  require(access->operands.size() == access->limits.size(), "each lookup needs one limit");
  for (const Scalar& lookup : access->operands)
    require(lookup->dtype == DType::int64, "a lookup is not int64");
}

/// Loads outside any `when` are always made, so an index that is sure to leave its tensor is a fault.
void verify_ranges(const Graph& graph, const Scalar& access) {
  for (size_t axis = 0; axis < access->indices.size(); ++axis) {
    const Sym& index = access->indices[axis];
    const Sym& size = graph.nodes[access->tensor].shape[axis];
    bool inside = true;
    for (const bool at_end : {false, true}) {
      bool is_static = size.is_constant();
      const int64_t value = evaluate(index, [&](const Var& variable) {
        is_static = is_static && variable.kind != VarKind::size && variable.extent.is_constant();
        return at_end ? variable.extent.constant() - 1 : 0;
      });
      inside = inside && (!is_static || (value >= 0 && value < size.constant()));
    }
    require(inside, "index {} leaves axis {} of %{}", to_string(index), axis, access->tensor);
  }
}

void verify_body(const Graph& graph, int id, std::vector<Var> scope) {
  const Node& node = graph.nodes[id];
  require(node.body->dtype == node.dtype, "its body has type {}", name_of(node.body->dtype));
  require(node.kind != NodeKind::view || node.body->op == Op::load, "a view must be one load");
  require(node.is_reduction() || node.reduced.empty(), "only a reduction has reduced axes");
  require(contains(std::array{Op::add, Op::min, Op::max}, node.combine), "it cannot reduce by {}",
          name_of(node.combine));
  require(node.kind != NodeKind::contract ||
              (node.combine == Op::add && node.body->op == Op::mul && is_float(node.dtype)),
          "a contraction must sum products of floats");
  for (const auto& axes : {axes_of(node), reduce_axes_of(node)})
    scope.insert(scope.end(), axes.begin(), axes.end());
  bool guarded = false;
  visit(node.body, [&](const Scalar& x) {
    require(x->op != Op::accumulator, "only a kernel's stage has an accumulator");
    guarded = guarded || x->op == Op::when;
    if (x->op == Op::load) verify_load(graph, id, x);
    std::vector<Var> inner = variables(VarKind::lookup, x->limits);
    inner.insert(inner.end(), scope.begin(), scope.end());
    verify_variables(x->indices, inner);
  });
  if (guarded) return;
  for (const Scalar& access : loads_in(node.body)) verify_ranges(graph, access);
}

void verify_node(const Graph& graph, int id, const std::vector<Var>& sizes) {
  const Node& node = graph.nodes[id];
  verify_variables(node.shape, sizes);
  verify_variables(node.reduced, sizes);
  for (const Sym& size : node.shape) require(range_of(size).max >= 0, "it has a negative size");
  require(static_cast<bool>(node.body) == (node.kind >= NodeKind::view), "its kind and its body disagree");
  if (node.body) verify_body(graph, id, sizes);
  if (node.kind == NodeKind::input)
    require(is_axis_order(node.order, node.rank()), "its order is not of its axes");
  if (node.kind == NodeKind::weight)
    require(product(node.shape).is_constant(), "a weight needs a fixed shape");
  if (node.kind == NodeKind::constant) {
    require(product(node.shape) == length(node.values), "its values do not fill its shape");
  }
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<Var> sizes;
  std::vector<Sym> given;
  std::vector<int> inputs;
  sizes.reserve(graph.sizes.size());
  for (const Size& size : graph.sizes) sizes.push_back(size.variable);
  for (int id = 0; id < length(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    try {
      verify_node(graph, id, sizes);
    } catch (const Error& error) {
      fail("invalid graph at %{} ({}): {}", id, name_of(node.kind), error.what());
    }
    if (node.kind != NodeKind::input) continue;
    given.insert(given.end(), node.shape.begin(), node.shape.end());
    inputs.push_back(node.number);
  }
  require(is_axis_order(inputs, graph.input_count), "invalid graph: its inputs are not numbered from 0");
  for (const Size& size : graph.sizes) {
    require(contains(given, Sym(size.variable)), "invalid graph: no input has size '{}'", size.name);
  }
  for (const Output& output : graph.outputs) {
    require(output.node >= 0 && output.node < length(graph.nodes) &&
                is_axis_order(output.order, graph.nodes[output.node].rank()),
            "invalid graph: output '{}' has no node, or the wrong axes", output.name);
  }
}

}  // namespace strop
