#include "ir/index_inputs.h"

namespace strop {
namespace {

/// The inputs that an integer comes from, and for each whether it is still unchanged.
using Origins = std::map<int, bool>;

/// select(p < 0, p + size, p) only lets p count from the end.
bool wraps_around(const Scalar& x) {
  return x->op == Op::select && x->operands[1]->op == Op::add &&
         x->operands[1]->operands[0] == x->operands[2];
}

/// Follows integers from the inputs through the graph, and notes where they become lookups or sizes.
class Tracer {
 public:
  explicit Tracer(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      Origins own = node.body ? trace(node.body) : Origins();
      if (node.combines() && node.kind != NodeKind::scatter) own = changed(own);
      if (node.kind == NodeKind::sort) own.clear();
      if (node.kind == NodeKind::input && is_integer(node.dtype)) own[length(origins_)] = true;
      origins_.push_back(std::move(own));
    }
  }

  void note_sizes(const Block& block) {
    for (const Action& action : block.actions) {
      for (size_t i = 0; i < action.readings.size() && action.kind == Action::Kind::measure; ++i) {
        if (action.readings[i].kind == Reading::Kind::value) note(changed(origins_[action.operands[i]]), 0);
      }
      for (const Block& inner : action.blocks) note_sizes(inner);
    }
  }

  std::map<std::string, std::optional<int64_t>> limits;

 private:
  static Origins changed(Origins origins) {
    for (auto& [input, is_same] : origins) is_same = false;
    return origins;
  }

  /// Records that a value with these origins indexes `rows` rows, which limits only the unchanged ones.
  void note(const Origins& origins, int64_t rows) {
    for (const auto& [input, is_same] : origins) {
      std::optional<int64_t>& limit = limits[graph_.nodes[input].name];
      if (is_same) limit = std::min(limit.value_or(rows), rows);
    }
  }

  Origins trace(const Scalar& body) {
    std::map<Digest, Origins> found;
    visit(body, [&](const Scalar& x) {
      for (size_t i = 0; i < x->limits.size(); ++i)
        note(found[x->operands[i]->digest], hint_of(x->limits[i]));
      Origins& own = found[x->digest];
      if (!is_integer(x->dtype)) return;
      if (x->op == Op::load || wraps_around(x)) {
        own = x->op == Op::load ? origins_[x->tensor] : found[x->operands[2]->digest];
        return;
      }
      const bool passes_on =
          x->op == Op::cast || x->op == Op::when || x->op == Op::select || x->op == Op::update;
      for (size_t i = x->limits.size(); i < x->operands.size(); ++i) {
        for (const auto& [input, is_same] : found[x->operands[i]->digest])
          own[input] = own[input] || (is_same && passes_on);
      }
    });
    return found[body->digest];
  }

  const Graph& graph_;
  std::vector<Origins> origins_;  // by node
};

}  // namespace

std::map<std::string, std::optional<int64_t>> index_inputs(const Draft& draft) {
  Tracer tracer(draft.graph);
  tracer.note_sizes(draft.flow.main);
  return tracer.limits;
}

}  // namespace strop
