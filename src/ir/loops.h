#pragma once

#include "ir/graph.h"

// Which nodes a loop repeats. They are not listed anywhere: it repeats whatever depends on its step or on
// what it carries, so all else is computed once, ahead of it.

namespace strop {

/// The operands of a loop node's body.
struct LoopParts {
  int initial;
  int carried;
  int next;
  int step;  ///< the number of the size
};

LoopParts parts_of_loop(const Node& loop);

constexpr int in_no_loop = -1;

/// For each node, the number of the size that counts the steps of its loop.
std::vector<int> steps_of(const Graph& graph);

/// The loop nodes that advance with this step, in order.
std::vector<int> loops_with_step(const Graph& graph, int step);

}  // namespace strop
