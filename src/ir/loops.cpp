#include "ir/loops.h"

#include "base/error.h"

namespace strop {

LoopParts parts_of_loop(const Node& loop) {
  const std::vector<Scalar>& parts = loop.body->operands;
  return {parts[0]->tensor, parts[1]->tensor, parts[2]->tensor, loop.body->indices[0].as_atom()->variable.id};
}

std::vector<int> steps_of(const Graph& graph) {
  std::vector<int> steps(graph.nodes.size(), in_no_loop);
  std::vector<int> counters;
  for (const Node& node : graph.nodes) {
    if (node.kind != NodeKind::loop) continue;
    const LoopParts parts = parts_of_loop(node);
    steps[parts.carried] = counters.emplace_back(parts.step);
  }
  for (int id = 0; id < length(graph.nodes) && !counters.empty(); ++id) {
    if (graph.nodes[id].kind == NodeKind::loop) continue;
    const auto join = [&](int step) {
      require(steps[id] == in_no_loop || steps[id] == step, "invalid graph: %{} is in two loops", id);
      steps[id] = step;
    };
    visit(graph.nodes[id].body, [&](const Scalar& x) {
      if (x->op == Op::load && steps[x->tensor] != in_no_loop) join(steps[x->tensor]);
      for (const Sym& index : x->indices) {
        visit_variables(index, [&](const Var& variable) {
          if (variable.kind == VarKind::size && contains(counters, variable.id)) join(variable.id);
        });
      }
    });
  }
  return steps;
}

std::vector<int> loops_with_step(const Graph& graph, int step) {
  std::vector<int> loops = first_integers(length(graph.nodes));
  std::erase_if(loops, [&](int id) {
    return graph.nodes[id].kind != NodeKind::loop || parts_of_loop(graph.nodes[id]).step != step;
  });
  return loops;
}

}  // namespace strop
