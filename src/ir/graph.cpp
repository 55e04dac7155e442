#include "ir/graph.h"

#include <limits>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "sym/complexity.h"

namespace strop {
namespace {

/// A size that is used twice in the next, as in x[n // 2:], doubles with each step. Unlike an index, it
/// cannot be stored.
constexpr int most_size_atoms = 4096;

/// Gives a computed node the type of its body, and the simplest kind that describes it.
void settle_kind(Node& node) {
  node.dtype = node.kind == NodeKind::sort ? DType::int64 : node.body->dtype;
  if (node.kind == NodeKind::scatter && contains(node.reduced, 0))  // it has no updates
    node = {.dtype = node.dtype, .shape = node.shape, .body = base_of_update(node.body), .name = node.name};
  if (contains(node.shape, 0) || contains(node.reduced, 0)) {
    // No element is ever loaded, and later stages need not think about empty ranges.
    node.body = identity_of(node.combine, node.dtype);
    node.reduced.clear();
    node.combine = Op::add;
    node.kind = NodeKind::map;
  }
  if (node.kind == NodeKind::contract && (node.body->op != Op::mul || !can_contract(node.dtype)))
    node.kind = NodeKind::reduce;
  if (node.is_map()) node.kind = is_plain_load(node.body) ? NodeKind::view : NodeKind::map;
}

}  // namespace

std::set<int> sizes_in(const std::vector<Sym>& expressions) {
  std::set<int> numbers;
  const std::function<void(const Var&)> note = [&](const Var& variable) {
    if (variable.kind == VarKind::size) numbers.insert(variable.id);
    visit_variables(variable.extent, note);
  };
  for (const Sym& e : expressions) visit_variables(e, note);
  return numbers;
}

std::set<int> sizes_in(const Node& node) {
  std::set<int> numbers = sizes_in(node.shape);
  numbers.merge(sizes_in(node.reduced));
  visit(node.body, [&](const Scalar& x) {
    numbers.merge(sizes_in(x->indices));
    numbers.merge(sizes_in(x->limits));
  });
  return numbers;
}

std::vector<std::string> merged_layers(std::vector<std::string> first,
                                       const std::vector<std::string>& second) {
  for (const std::string& layer : second) {
    if (!contains(first, layer)) first.push_back(layer);
  }
  return first;
}

int Graph::add(Node node) {
  poll_interrupt();  // importers and passes all come through here
  require<Unsupported>(node.rank() <= most_axes, "a tensor has {} axes, and the limit is {}", node.rank(),
                       most_axes);
  require<Unsupported>(!has_more_atoms(node.shape, most_size_atoms),
                       "a shape follows from the dynamic sizes by more than {} operations: fix those sizes",
                       most_size_atoms);
  if (node.body) settle_kind(node);
  if (node.name.empty()) node.name = origin;
  if (node.layers.empty() && node.body && !node.name.empty()) node.layers = {node.name};
  const bool is_exact = node.combine == Op::min || node.combine == Op::max || node.kind == NodeKind::scatter;
  require<Unsupported>(
      !node.combines() || is_exact || (widened(node.dtype) == node.dtype && node.dtype != DType::boolean),
      "it cannot accumulate in {}", name_of(node.dtype));
  nodes.push_back(std::move(node));
  return length(nodes) - 1;
}

int Graph::add_input(std::string name, DType dtype, Shape shape, std::vector<int> order) {
  return add({.kind = NodeKind::input,
              .dtype = dtype,
              .shape = std::move(shape),
              .name = std::move(name),
              .number = input_count++,
              .order = std::move(order)});
}

int Graph::add_weight(std::string name, DType dtype, Shape shape) {
  return add({.kind = NodeKind::weight,
              .dtype = dtype,
              .shape = std::move(shape),
              .name = std::move(name),
              .number = weight_count++});
}

Sym Graph::add_size(std::string name, int64_t min, int64_t max, int64_t hint) {
  require(min >= 0 && min <= max && max <= largest_wide_size, "size '{}' cannot range from {} to {}", name,
          min, max);
  if (min == max) return min;
  sizes.push_back({size_var(length(sizes), min, max, hint), std::move(name)});
  return sizes.back().variable;
}

void Graph::expect(const Sym& margin, const std::string& message) {
  if (never_negative(margin) || std::ranges::find(checks, margin, &Check::margin) != checks.end()) return;
  if (never_negative(-1 - margin)) throw Error(message);
  checks.push_back({margin, origin.empty() ? message : origin + ": " + message});
}

std::string Graph::describe(const Sym& e) const {
  if (e.is_constant()) return std::to_string(e.constant());
  std::vector<std::string> names;
  names.reserve(sizes.size());
  for (const Size& size : sizes) names.push_back(size.name);
  return to_string(e, names);
}

std::string Graph::describe(const Shape& shape) const {
  return "[" + join(shape, [&](const Sym& e) { return describe(e); }) + "]";
}

std::vector<Var> variables(VarKind kind, const Shape& extents) {
  std::vector<Var> result;
  for (const Sym& extent : extents) result.push_back({kind, length(result), extent});
  return result;
}

Shape extents_of(const std::vector<Var>& axes) {
  Shape extents;
  for (const Var& axis : axes) extents.push_back(axis.extent);
  return extents;
}

Substitution pair_up(const std::vector<Var>& axes, const std::vector<Sym>& values) {
  Substitution pairs;
  for (size_t i = 0; i < axes.size(); ++i) pairs.emplace_back(axes[i], values.at(i));
  return pairs;
}

Scalar identity_of(Op combine, DType dtype) {
  if (combine == Op::add || combine == Op::select) return literal(dtype, 0.0);
  if (combine == Op::mul) return literal(dtype, 1.0);
  const bool least = combine != Op::min;
  if (is_float(dtype)) return literal(dtype, (least ? -1 : 1) * std::numeric_limits<double>::infinity());
  if (dtype == DType::boolean) return literal(dtype, least ? 0.0 : 1.0);
  if (dtype == DType::uint64) return literal(dtype, Number{.integer = least ? 0 : -1});
  const int64_t largest = INT64_MAX >> (64 - 8 * size_of(dtype) - (is_unsigned(dtype) ? 1 : 0));
  return literal(dtype, Number{.integer = least ? ~largest : largest});
}

Digest content_of(const Node& node) {
  Digest digest = digest_of({static_cast<int64_t>(node.kind), static_cast<int64_t>(node.combine), node.number,
                             node.rank(), node.int16_block, node.is_row_major ? 1 : 0});
  for (const Sym& size : node.shape) digest = digest.then(size.digest());
  for (const Sym& size : node.reduced) digest = digest.then(size.digest());
  for (const Number value : node.values) digest = digest.then(literal(node.dtype, value)->digest);
  return node.body ? digest.then(node.body->digest) : digest;
}

std::vector<std::vector<int>> users_of(const Graph& graph) {
  std::vector<std::vector<int>> users(graph.nodes.size());
  for (int id = 0; id < length(graph.nodes); ++id) {
    for (const Scalar& access : loads_in(graph.nodes[id].body)) {
      std::vector<int>& list = users.at(access->tensor);
      if (list.empty() || list.back() != id) list.push_back(id);
    }
  }
  return users;
}

bool is_output(const Graph& graph, int node) {
  return std::ranges::find(graph.outputs, node, &Output::node) != graph.outputs.end();
}

std::vector<bool> pinned_nodes(const Graph& graph) {
  std::vector<bool> pinned(graph.nodes.size());
  for (const Output& output : graph.outputs) pinned[output.node] = true;
  for (const Node& node : graph.nodes) {
    if (node.kind != NodeKind::concat && node.kind != NodeKind::loop) continue;
    for (const Scalar& part : loads_in(node.body)) pinned[part->tensor] = true;
  }
  return pinned;
}

bool is_constant(const Scalar& x, const std::vector<bool>& constants) {
  return !any_part(x, [&](const Scalar& part) {
    return part->op == Op::accumulator || (part->op == Op::load && !constants.at(part->tensor)) ||
           uses_sizes(part->indices) || uses_sizes(part->limits);
  });
}

bool is_constant(const Node& node, const std::vector<bool>& constants) {
  return node.kind != NodeKind::input && node.kind != NodeKind::carried && !uses_sizes(node.shape) &&
         !uses_sizes(node.reduced) && is_constant(node.body, constants);
}

std::vector<bool> constant_nodes(const Graph& graph) {
  const std::vector<bool> pinned = pinned_nodes(graph);
  std::vector<bool> constants;
  for (const Node& node : graph.nodes) {
    const bool is_written_by_call = node.body && pinned[constants.size()];
    constants.push_back(!is_written_by_call && is_constant(node, constants));
  }
  return constants;
}

}  // namespace strop
