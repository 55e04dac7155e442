#include "ir/loops.h"
#include "ops/shape.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

/// A map selects among all its parts for each element, so its time grows with the square of their number.
constexpr size_t most_selected_parts = 128;

struct Joined {
  std::vector<ops::Value> parts;
  int axis = 0;
};

/// The parts of a map that `ops::concat` could have made. It guesses them, and compares the body that they
/// give.
std::optional<Joined> as_joined(Graph& graph, const Node& node) {
  if (node.kind != NodeKind::map || node.body->op != Op::when) return std::nullopt;
  Joined joined;
  for (const Scalar& access : loads_in(node.body)) {
    if (graph.nodes[access->tensor].rank() != node.rank()) return std::nullopt;
    joined.parts.insert(joined.parts.begin(), {&graph, access->tensor});
  }
  if (joined.parts.size() < 2) return std::nullopt;
  while (joined.axis + 1 < node.rank() && joined.parts[0].size(joined.axis) == node.shape[joined.axis])
    ++joined.axis;
  Shape rest = node.shape;
  for (const ops::Value part : joined.parts) {
    Shape expected = node.shape;
    expected[joined.axis] = part.size(joined.axis);
    if (part.shape() != expected || part.dtype() != node.dtype) return std::nullopt;
    rest[joined.axis] = rest[joined.axis] - part.size(joined.axis);
  }
  const Scalar body = ops::joined_element(joined.parts, joined.axis, as_indices(axes_of(node)));
  return rest[joined.axis] == 0 && body == node.body ? std::optional(joined) : std::nullopt;
}

class Placer {
 public:
  explicit Placer(const Graph& graph)
      : graph_(graph), users_(users_of(graph)), constants_(constant_nodes(graph)), steps_(steps_of(graph)) {}

  int operator()(Graph& result, int id, Node node) {
    result.origin = node.name;
    if (node.kind == NodeKind::loop) place_rows(result, node);
    const bool is_wide = loads_in(node.body).size() > most_selected_parts;
    if (!constants_[id] && (is_wide || !fuses_into_reader(id))) place_pieces(result, node);
    result.origin.clear();

    const std::vector<Scalar> loads = loads_in(node.body);
    const auto has_kernel = [&](const Scalar& access) { return facts_[access->tensor].has_kernel; };
    const Facts facts{
        .has_kernel = node.combines() || (node.body && std::ranges::any_of(loads, has_kernel)),
        .is_free = node.body && node.kind != NodeKind::loop && !constants_[id] && !is_output(graph_, id),
        .step = steps_[id]};
    const int new_id = result.add(std::move(node));
    facts_.resize(new_id + 1);
    facts_[new_id] = facts;
    return new_id;
  }

 private:
  struct Facts {
    bool has_kernel = false;  ///< it follows from a reduction, so some kernel writes it or its source anyway
    bool is_free = false;     ///< it may still be given a place
    int step = in_no_loop;
  };

  /// Whether its only reader, through any views and padding, is a map. That takes the pieces from where they
  /// are.
  bool fuses_into_reader(int id) const {
    if (is_output(graph_, id) || users_[id].size() != 1) return false;
    const Node& reader = graph_.nodes[users_[id][0]];
    const bool passes_on = reader.kind == NodeKind::view || reader.body->op == Op::when;
    return passes_on ? fuses_into_reader(users_[id][0]) : reader.kind == NodeKind::map;
  }

  /// The node itself if it can be written at a new place, in the loop of `step`, and otherwise a copy.
  ops::Value claim(ops::Value part, int step) {
    if (facts_[part.id].step == step && std::exchange(facts_[part.id].is_free, false)) return part;
    const ops::Value copy = ops::map(*part.graph, part.shape(), part);
    facts_.resize(copy.id + 1);
    return copy;
  }

  void place_rows(Graph& result, Node& loop) {
    const LoopParts parts = parts_of_loop(loop);
    ScalarNode body = *loop.body;
    body.operands[0] = claim({&result, parts.initial}, in_no_loop)(body.operands[0]->indices);
    body.operands[2] = claim({&result, parts.next}, parts.step)(body.operands[2]->indices);
    loop.body = Scalar(std::move(body));
  }

  void place_pieces(Graph& result, Node& node) {
    std::optional<Joined> joined = as_joined(result, node);
    const auto has_kernel = [&](ops::Value part) { return facts_[part.id].has_kernel; };
    const auto is_in_loop = [&](ops::Value part) { return facts_[part.id].step != in_no_loop; };
    if (!joined || std::ranges::any_of(joined->parts, is_in_loop)) return;
    if (joined->parts.size() <= most_selected_parts && std::ranges::none_of(joined->parts, has_kernel))
      return;
    // One map interleaves pairs in registers, where two kernels would each scatter their elements.
    if (joined->axis + 1 == node.rank() && node.shape.back() == 2) return;
    for (ops::Value& part : joined->parts) part = claim(part, in_no_loop);
    node.kind = NodeKind::concat;
    node.body = ops::joined_element(joined->parts, joined->axis, as_indices(axes_of(node)));
  }

  const Graph& graph_;
  std::vector<std::vector<int>> users_;
  std::vector<bool> constants_;
  std::vector<int> steps_;
  std::vector<Facts> facts_;  // by new node
};

}  // namespace

Graph place_parts(const Graph& graph) { return rewrite(graph, Placer(graph)); }

}  // namespace strop
