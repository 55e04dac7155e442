#include "ir/verify.h"

#include "base/error.h"
#include "ir/loops.h"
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
}

void verify_loop(const Graph& graph, const Node& node) {
  const Scalar& body = node.body;
  const Atom* step = body->indices.size() == 1 ? body->indices[0].as_atom() : nullptr;
  require(step != nullptr && step->kind == Atom::Kind::variable && step->variable.kind == VarKind::size &&
              node.rank() > 0,
          "a loop needs rows, and a size that counts its steps");
  Shape row = node.shape;
  row[0] = 1;
  const auto is_row = [&](const Scalar& part) {
    return part->op == Op::load && part->dtype == node.dtype && graph.nodes[part->tensor].shape == row;
  };
  require(body->operands.size() == 3 && std::ranges::all_of(body->operands, is_row) &&
              graph.nodes[body->operands[1]->tensor].kind == NodeKind::carried,
          "a loop needs an initial, a carried and a next row");
}

void verify_kind(const Graph& graph, const Node& node) {
  const Scalar& body = node.body;
  require(node.kind != NodeKind::view || body->op == Op::load, "a view must be one load");
  require(node.reduced.empty() || (node.combines() && node.kind != NodeKind::scan),
          "it cannot have reduced axes");
  const bool replaces = node.kind == NodeKind::scatter && node.combine == Op::select;
  require(replaces || contains(std::array{Op::add, Op::mul, Op::min, Op::max, Op::log_add_exp}, node.combine),
          "it cannot reduce by {}", name_of(node.combine));
  require(node.kind != NodeKind::contract ||
              (node.combine == Op::add && body->op == Op::mul && can_contract(node.dtype)),
          "a contraction must sum products of float32 or int32");
  require(node.kind != NodeKind::scan || node.rank() > 0, "a scan needs an axis");
  require(node.kind != NodeKind::sort || (node.rank() > 0 && node.reduced.size() == 1 &&
                                          contains(std::array{DType::int32, DType::int64}, body->dtype)),
          "a sort orders int32 or int64 keys along one axis");
  require((node.kind == NodeKind::scatter) == (body->op == Op::update) &&
              (node.kind == NodeKind::loop) == (body->op == Op::iterate),
          "its kind and its body disagree");
  require(node.kind != NodeKind::scatter ||
              (body->operands.size() == body->limits.size() + 2 && length(body->indices) == node.rank()),
          "an update needs an index for each axis, a base and a value");
  if (node.kind == NodeKind::loop) verify_loop(graph, node);
}

void verify_loops(const Graph& graph, const std::vector<int>& steps) {
  const std::vector<std::vector<int>> users = users_of(graph);
  for (int id = 0; id < length(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    require(node.kind != NodeKind::carried || steps[id] != in_no_loop, "invalid graph: no loop carries %{}",
            id);
    require(steps[id] == in_no_loop || !is_output(graph, id), "invalid graph: output %{} is within a loop",
            id);
    if (node.kind != NodeKind::loop) continue;
    const LoopParts parts = parts_of_loop(node);
    const int last = loops_with_step(graph, parts.step).back();
    require(steps[parts.initial] == in_no_loop && node.shape[0] == graph.nodes[last].shape[0] &&
                (users[id].empty() || users[id].front() > last),
            "invalid graph: %{} does not advance with the other nodes of its loop", id);
  }
}

/// Loads outside any `when` are always made, so an index that is sure to leave its tensor is a fault. This
/// tries only the first and the last point, and only where no size is symbolic.
void verify_ranges(const Graph& graph, const Scalar& access) {
  for (size_t axis = 0; axis < access->indices.size(); ++axis) {
    const Sym& index = access->indices[axis];
    const Sym& size = graph.nodes[access->tensor].shape[axis];
    bool inside = true;
    for (const bool at_end : {false, true}) {
      bool is_static = size.is_constant() && size != 0;  // a reader of an empty tensor is empty too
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
  require(node.body->dtype == node.dtype || node.kind == NodeKind::sort, "its body has type {}",
          name_of(node.body->dtype));
  for (const auto& axes : {axes_of(node), reduce_axes_of(node)})
    scope.insert(scope.end(), axes.begin(), axes.end());
  bool guarded = false;
  visit(node.body, [&](const Scalar& x) {
    require(x->op != Op::accumulator, "only a kernel's stage has an accumulator");
    guarded = guarded || x->op == Op::when;
    require((x->op != Op::update && x->op != Op::iterate) || x == node.body, "{} must be outermost",
            name_of(x->op));
    if (x->op == Op::load) verify_load(graph, id, x);
    for (size_t i = 0; i < x->limits.size(); ++i)
      require(x->operands.at(i)->dtype == DType::int64, "a lookup is not int64");
    std::vector<Var> inner = variables(VarKind::lookup, x->limits);
    inner.insert(inner.end(), scope.begin(), scope.end());
    verify_variables(x->indices, inner);
  });
  verify_kind(graph, node);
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

/// Inputs are numbered without gaps, and each size in use is read off one of them or counts a loop's steps.
void verify_inputs(const Graph& graph) {
  std::vector<int> numbers;
  std::vector<Sym> given;
  std::set<int> used;
  for (const Node& node : graph.nodes) {
    used.merge(sizes_in(node));
    if (node.kind == NodeKind::loop) given.push_back(node.body->indices[0]);
    if (node.kind != NodeKind::input) continue;
    given.insert(given.end(), node.shape.begin(), node.shape.end());
    numbers.push_back(node.number);
  }
  require(is_axis_order(numbers, graph.input_count), "invalid graph: its inputs are not numbered from 0");
  for (const Check& check : graph.checks) used.merge(sizes_in(Shape{check.margin}));
  for (const int number : used) {
    const Size& size = graph.sizes.at(number);
    require(contains(given, Sym(size.variable)), "invalid graph: no input has size '{}'", size.name);
  }
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<Var> sizes;
  sizes.reserve(graph.sizes.size());
  for (const Size& size : graph.sizes) sizes.push_back(size.variable);
  for (int id = 0; id < length(graph.nodes); ++id) {
    try {
      verify_node(graph, id, sizes);
    } catch (const Error& error) {
      fail("invalid graph at %{} ({}): {}", id, name_of(graph.nodes[id].kind), error.what());
    }
  }
  verify_inputs(graph);
  for (const Output& output : graph.outputs) {
    require(output.node >= 0 && output.node < length(graph.nodes) &&
                (output.order.empty() || is_axis_order(output.order, graph.nodes[output.node].rank())),
            "invalid graph: output '{}' has no node, or the wrong axes", output.name);
  }
  const auto is_carried = [](const Node& node) { return node.kind == NodeKind::carried; };
  if (std::ranges::any_of(graph.nodes, is_carried)) verify_loops(graph, steps_of(graph));
}

}  // namespace strop
