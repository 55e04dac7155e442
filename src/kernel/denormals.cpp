#include "kernel/denormals.h"

#include <cmath>
#include <map>
#include <set>

namespace strop {
namespace {

/// A denormal that is added to a number of this size is lost in rounding.
constexpr double least_sizeable = 1e-30;

bool is_zero_or_sizeable(Number value) { return value.real == 0 || std::abs(value.real) >= least_sizeable; }

/// The functions from exp to cos are made of multiplications.
bool multiplies(const Scalar& x) {
  return is_float(x->dtype) &&
         (x->op == Op::mul || x->op == Op::fma || (x->op >= Op::exp && x->op <= Op::cos));
}

/// The nodes on the way to an output, back to the last addition or exponential. The caller may well take the
/// logarithm of a probability, as the next graph does after a graph break.
std::vector<bool> ways_to_outputs(const Graph& graph) {
  std::vector<bool> on_the_way(graph.nodes.size());
  for (const Output& output : graph.outputs) on_the_way[output.node] = true;
  std::set<Digest> seen;
  const std::function<void(const Scalar&)> follow = [&](const Scalar& x) {
    if (x->op == Op::add || x->op == Op::sub || x->op == Op::exp || !seen.insert(x->digest).second) return;
    if (x->op == Op::load) on_the_way[x->tensor] = true;
    for (const Scalar& operand : x->operands) follow(operand);
  };
  for (int id = length(graph.nodes) - 1; id >= 0; --id) {
    if (on_the_way[id] && graph.nodes[id].body) follow(graph.nodes[id].body);
  }
  return on_the_way;
}

/// Finds the nodes that must keep denormals: first, from the inputs on, which values are immune to flushing,
/// and then, from the outputs back, which of the others something sensitive depends on.
class Analysis {
 public:
  explicit Analysis(const Graph& graph)
      : graph_(graph),
        is_immune_(graph.nodes.size()),
        keeps_(ways_to_outputs(graph)),
        is_needed_(graph.nodes.size()) {
    for (int id = 0; id < length(graph.nodes); ++id) is_immune_[id] = is_immune(graph.nodes[id]);
    for (int id = length(graph.nodes) - 1; id >= 0; --id) {
      if (graph.nodes[id].body) find_needs(id);
      if (graph.nodes[id].kind != NodeKind::carried || !is_needed_[id]) continue;
      // What a step needs of its state, it needs of the step before, whose nodes come later in the graph.
      const auto loop = std::ranges::find_if(graph.nodes, [&](const Node& node) {
        return node.kind == NodeKind::loop && parts_of_loop(node).carried == id;
      });
      const int whole = static_cast<int>(loop - graph.nodes.begin());
      if (loop == graph.nodes.end() || is_needed_[whole]) continue;
      is_needed_[whole] = true;
      id = whole + 1;
    }
  }

  bool keeps(int id) const { return keeps_[id]; }

 private:
  /// Whether `holds` is true of a part of `x`, looking through this many levels of maps.
  bool reaches(const Scalar& x, int levels, const std::function<bool(const Scalar&)>& holds) const {
    return any_part(x, [&](const Scalar& part) {
      const bool is_map = part->op == Op::load && graph_.nodes[part->tensor].is_map();
      return holds(part) ||
             (is_map && levels > 0 && reaches(graph_.nodes[part->tensor].body, levels - 1, holds));
    });
  }

  /// What a load of a map stands for, and any other value itself, without casts.
  Scalar definition_of(const Scalar& x) const {
    if (x->op == Op::cast) return definition_of(x->operands[0]);
    return x->op == Op::load && graph_.nodes[x->tensor].is_map() ? definition_of(graph_.nodes[x->tensor].body)
                                                                 : x;
  }

  /// Whether it is Σ exp(x - max x), as in softmax, and so at least 1.
  bool sums_shifted_exponentials(const Node& node) const {
    if (node.kind != NodeKind::reduce || node.combine != Op::add) return false;
    const Scalar term = definition_of(node.body);
    const Scalar exponent = term->op == Op::exp ? definition_of(term->operands[0]) : term;
    const auto is_maximum = [&](const Scalar& x) {
      if (x->op != Op::load) return false;
      const Node& source = graph_.nodes[x->tensor];
      return source.kind == NodeKind::reduce && source.combine == Op::max && source.reduced == node.reduced;
    };
    return term->op == Op::exp && exponent->op == Op::sub && reaches(exponent->operands[1], 2, is_maximum);
  }

  /// Whether flushing can change the value by no more than rounding would.
  bool is_immune(const Node& node) {
    if (node.kind == NodeKind::constant) return std::ranges::all_of(node.values, is_zero_or_sizeable);
    const bool is_plain = node.is_map() || (node.is_reduction() && node.combine != Op::mul);
    return !is_float(node.dtype) || (is_plain && is_immune(node.body)) || sums_shifted_exponentials(node);
  }

  bool is_immune(const Scalar& x) {
    if (const auto found = immune_.find(x->digest); found != immune_.end()) return found->second;
    const auto is_sizeable = [&](const Scalar& operand) {
      return operand->op == Op::literal &&
             (x->op == Op::max ? operand->value.real : std::abs(operand->value.real)) >= least_sizeable;
    };
    const auto all_immune = [&] {
      return std::ranges::all_of(x->operands, [&](const Scalar& operand) { return is_immune(operand); });
    };
    const auto decide = [&] {
      switch (x->op) {
        case Op::literal: return is_zero_or_sizeable(x->value);
        case Op::load: return static_cast<bool>(is_immune_[x->tensor]);
        case Op::cos: return true;
        case Op::add:
        case Op::sub:
        case Op::max: return std::ranges::any_of(x->operands, is_sizeable) || all_immune();
        case Op::mul:  // two small factors make a denormal
          return all_immune() && std::ranges::any_of(x->operands, is_sizeable);
        case Op::neg:
        case Op::abs:
        case Op::sqrt:
        case Op::cast:
        case Op::when:
        case Op::select: return all_immune();
        default: return false;
      }
    };
    return immune_[x->digest] = !is_float(x->dtype) || decide();
  }

  /// Node `id` computes or reads x, whose denormals matter.
  void need(int id, const Scalar& x, std::set<Digest>& seen) {
    if (is_immune(x) || !seen.insert(x->digest).second) return;
    keeps_[id] = true;
    if (x->op == Op::exp) return;  // to which a denormal operand is as good as zero
    if (x->op == Op::load) is_needed_[x->tensor] = true;
    for (const Scalar& operand : x->operands) need(id, operand, seen);
  }

  void find_needs(int id) {
    const Node& node = graph_.nodes[id];
    std::set<Digest> seen;
    if (is_needed_[id]) {
      keeps_[id] = true;
      need(id, node.body, seen);
    }
    const auto is_given = [&](const Scalar& x) {
      return x->op == Op::load && is_float(x->dtype) && !graph_.nodes[x->tensor].body;
    };
    visit(node.body, [&](const Scalar& x) {
      // A comparison of computed values is at the mercy of their rounding anyway.
      const bool compares =
          x->op >= Op::less && x->op <= Op::equal && std::ranges::any_of(x->operands, is_given);
      const bool divides = x->op == Op::div && !is_immune(x->operands[1]);
      if (compares || x->dtype == DType::float64) keeps_[id] = true;
      const bool is_sensitive =
          divides || x->op == Op::log || x->op == Op::call || x->op == Op::bits || x->dtype == DType::float64;
      if (!is_sensitive) return;
      for (const Scalar& operand : x->operands) need(id, operand, seen);
    });
  }

  const Graph& graph_;
  std::map<Digest, bool> immune_;  // by expression
  std::vector<bool> is_immune_;    // by node, as are the next two
  std::vector<bool> keeps_;
  std::vector<bool> is_needed_;  // by a reader
};

}  // namespace

void choose_flushing(const Graph& graph, std::vector<Group>& groups) {
  const Analysis analysis(graph);
  for (Group& group : groups) {
    const std::vector<int> members = members_of(graph, group);
    const auto has_product = [&](int id) { return any_part(graph.nodes[id].body, multiplies); };
    if (std::ranges::any_of(members, [&](int id) { return analysis.keeps(id); })) {
      group.denormals = Denormals::kept;
    } else if (std::ranges::any_of(members, has_product)) {
      group.denormals = Denormals::flushed;
    }
  }
}

}  // namespace strop
