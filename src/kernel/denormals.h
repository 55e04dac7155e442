#pragma once

#include "kernel/group.h"

namespace strop {

/// Marks the groups that take float32 numbers below 2^-126 for zero. Multiplying one can cost thirty times as
/// much on Intel's processors. But a logarithm or a division makes a large difference out of that small one,
/// so everything that leads to one keeps them, back to where a constant is added, as a norm's epsilon is.
/// So does what leads to an output, back to the last addition.
void choose_flushing(const Graph& graph, std::vector<Group>& groups);

}  // namespace strop
