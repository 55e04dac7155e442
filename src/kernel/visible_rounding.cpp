#include "kernel/visible_rounding.h"

#include "kernel/convolution_3x3.h"

namespace strop {
namespace {

bool is_literal(const Scalar& x) { return x->op == Op::literal; }
bool compares(const Scalar& x) { return x->op >= Op::less && x->op <= Op::equal; }

/// Whether a divisor cannot come near zero by rounding, as 1 + exp(x) and variance + epsilon cannot.
bool stays_off_zero(const Scalar& x) {
  const auto is_positive = [](const Scalar& operand) {
    return is_literal(operand) && operand->value.real > 0;
  };
  return x->op == Op::exp ||
         ((x->op == Op::add || x->op == Op::max) && std::ranges::any_of(x->operands, is_positive));
}

/// The comparisons with a literal that choose between functions of what they test, but for a test for zero.
std::set<Digest> activation_tests(const Scalar& body) {
  std::set<Digest> tests;
  visit(body, [&](const Scalar& x) {
    if (x->op != Op::select) return;
    const auto is_chosen = [&](const Scalar& access) {
      return contains(loads_in(x->operands[1]), access) || contains(loads_in(x->operands[2]), access);
    };
    visit(x->operands[0], [&](const Scalar& test) {
      const bool finds_zeros = test->op == Op::equal && std::ranges::any_of(test->operands, is_zero);
      if (compares(test) && !finds_zeros && std::ranges::any_of(test->operands, is_literal) &&
          std::ranges::any_of(loads_in(test), is_chosen))
        tests.insert(test->digest);
    });
  });
  return tests;
}

enum class Reach : uint8_t { jump, pole };

/// Follows values back from where their last bits show to the sums that they come from.
class Analysis {
 public:
  explicit Analysis(const Graph& graph) : graph_(graph) {
    for (int id = length(graph.nodes) - 1; id >= 0; --id) {
      const Node& node = graph.nodes[id];
      seen_.clear();
      find_sources(node);
      for (const Reach reach : {Reach::jump, Reach::pole}) {
        if (node.body && reached_.contains({id, reach}) && !is_sum(node)) follow(node.body, reach);
      }
    }
  }

  bool shows(int id) const {
    return reached_.contains({id, Reach::jump}) || reached_.contains({id, Reach::pole});
  }

 private:
  static bool is_sum(const Node& node) {
    return node.is_reduction() && node.combine == Op::add && is_float(node.dtype);
  }

  /// Whether it is the result of a ReLU, whose sign training keeps for the backward pass.
  bool is_rectified(const Scalar& x) const {
    const Scalar& value =
        x->op == Op::load && graph_.nodes[x->tensor].is_map() ? graph_.nodes[x->tensor].body : x;
    return value->op == Op::max && is_zero(value->operands[1]);
  }

  void find_sources(const Node& node) {
    // Where a maximum lies matters only if the model goes on to use that. Training only keeps it.
    const bool finds_position =
        node.kind == NodeKind::reduce && node.combine == Op::max && node.dtype == DType::int64;
    const std::set<Digest> harmless = activation_tests(node.body);
    visit(node.body, [&](const Scalar& x) {
      const bool tests = compares(x) && !finds_position && !harmless.contains(x->digest) &&
                         is_float(x->operands[0]->dtype) &&
                         !(is_rectified(x->operands[0]) && is_zero(x->operands[1]));
      const bool truncates = x->op == Op::cast && !is_float(x->dtype) && is_float(x->operands[0]->dtype);
      if (tests || truncates || x->op == Op::round || x->op == Op::saturate || x->op == Op::bits)
        follow(x, Reach::jump);
      if (x->op == Op::div || x->op == Op::log) follow(x->operands.back(), Reach::pole);
      for (size_t i = 0; i < x->limits.size(); ++i) follow(x->operands[i], Reach::jump);
    });
  }

  void follow(const Scalar& x, Reach reach) {
    if (!seen_.insert({x->digest, reach}).second || (reach == Reach::pole && stays_off_zero(x))) return;
    if (x->op == Op::load) reached_.insert({x->tensor, reach});
    for (const Scalar& operand : x->operands) follow(operand, reach);
  }

  const Graph& graph_;
  std::set<std::pair<int, Reach>> reached_;  // nodes
  std::set<std::pair<Digest, Reach>> seen_;  // within one node
};

}  // namespace

void mark_visible_rounding(const Graph& graph, std::vector<Group>& groups) {
  const Analysis analysis(graph);
  for (Group& group : groups) {
    const auto shows = [&](int id) {
      return graph.nodes[id].kind == NodeKind::contract && analysis.shows(id);
    };
    if (std::ranges::none_of(members_of(graph, group), shows)) continue;
    // The mark is part of a tuning task's key, so it goes only where it changes the schedules.
    const std::optional<Contraction> sum = as_contraction(group.stages[0], group.constants());
    group.shows_rounding = sum && is_float(sum->multiplier.sum) && as_convolution_3x3(*sum);
  }
}

}  // namespace strop
