#include "passes/factors.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

/// Expressions share parts, so without a limit the terms could double at each level.
constexpr int deepest_form = 8;

/// Σ value × coefficient + shift, of which the coefficients and the shift are constant.
struct Linear {
  std::vector<std::pair<Scalar, Scalar>> terms{};
  Scalar shift{};  // empty for none

  /// Multiplied or divided by a constant factor.
  Linear with(Op op, const Scalar& factor) && {
    for (auto& [value, coefficient] : terms) coefficient = apply(op, {coefficient, factor});
    if (shift) shift = apply(op, {shift, factor});
    return std::move(*this);
  }
};

class Merger {
 public:
  Merger(Graph& graph, Known& constants, const Node& node)
      : graph_(graph), constants_(constants), node_(node) {}

  Scalar merged(const Scalar& x) {
    const Linear form = form_of(x, 0);
    Scalar sum = form.shift ? prepared(form.shift) : Scalar();
    for (const auto& [value, coefficient] : form.terms)
      sum = sum ? apply(Op::fma, {value, prepared(coefficient), sum}) : value * prepared(coefficient);
    return sum;
  }

 private:
  Scalar prepared(const Scalar& x) { return hoisted(graph_, node_, x); }

  Linear form_of(const Scalar& x, int depth) {
    if (constants_(graph_, x)) return {.shift = x};
    const auto operand = [&](size_t n) { return form_of(x->operands[n], depth + 1); };
    const Op op = depth < deepest_form ? x->op : Op::load;  // what lies deeper is one value, as a load is
    if ((op == Op::mul || op == Op::div) && constants_(graph_, x->operands[1]))
      return operand(0).with(op, x->operands[1]);
    if (op == Op::mul && constants_(graph_, x->operands[0])) return operand(1).with(op, x->operands[0]);
    if (op != Op::add) return {{{x, literal(x->dtype, 1.0)}}};
    Linear sum = operand(0);
    const Linear other = operand(1);
    sum.terms.insert(sum.terms.end(), other.terms.begin(), other.terms.end());
    if (other.shift) sum.shift = sum.shift ? sum.shift + other.shift : other.shift;
    return sum;
  }

  Graph& graph_;
  Known& constants_;
  const Node& node_;
};

bool has_op(const Scalar& x, Op op) {
  return any_part(x, [&](const Scalar& part) { return part->op == op; });
}

}  // namespace

Graph merge_scales(const Graph& graph) {
  Known constants;
  return rewrite(graph, [&](Graph& result, int /*id*/, Node node) {
    // A load that a `when` guards cannot be moved.
    if (!node.is_map() || !has_op(node.body, Op::saturate) || has_op(node.body, Op::when) ||
        constants(result, node.body))
      return result.add(std::move(node));
    const auto is_sum = [&](const Scalar& access) {
      return result.nodes[access->tensor].kind == NodeKind::contract;
    };
    node.body = transform(node.body, [&](ScalarNode part) {
      if (part.op == Op::saturate && std::ranges::any_of(loads_in(part.operands[0]), is_sum))
        part.operands[0] = Merger(result, constants, node).merged(part.operands[0]);
      return Scalar(std::move(part));
    });
    return result.add(std::move(node));
  });
}

}  // namespace strop
