#include "base/error.h"
#include "ir/interpret.h"
#include "ops/value.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

/// Evaluations of a body. Anything larger is left to generated code, when the program is prepared.
constexpr int64_t most_evaluations = 64;

bool is_foldable(const Graph& graph, const Node& node) {
  const Sym evaluations = product(node.shape) * product(node.reduced);
  if (!node.body || !evaluations.is_constant() || evaluations.constant() > most_evaluations) return false;
  std::vector<bool> has_values(graph.nodes.size());
  const std::vector<Scalar> loads = loads_in(node.body);
  for (const Scalar& access : loads)
    has_values[access->tensor] = graph.nodes[access->tensor].kind == NodeKind::constant;
  return (!loads.empty() || node.is_reduction()) && is_constant(node.body, has_values);
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  return rewrite(graph, [](Graph& result, int /*id*/, Node node) {
    if (node.kind == NodeKind::loop) return result.add(std::move(node));
    node.body = replace_loads(node.body, [&](const Scalar& access) {
      const Node& source = result.nodes[access->tensor];
      const bool uniform = source.kind == NodeKind::map && source.body->op == Op::literal;
      return uniform && access->operands.empty() ? source.body : access;
    });
    if (!is_foldable(result, node)) return result.add(std::move(node));
    const auto values = within(node.name, [&] { return interpret_constant(result, node); });
    return ops::constant(result, node.dtype, node.shape, values).id;
  });
}

}  // namespace strop
