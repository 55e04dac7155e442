#pragma once

#include "kernel/group.h"

namespace strop {

/// Marks the 3×3 convolutions whose results reach a comparison, a rounding, a cast to an integer, a divisor
/// or a logarithm without passing another sum. Those make a large difference out of the last bits, so equal
/// windows must give equal results, as they do not under Winograd.
///
/// The test within an activation such as leaky ReLU does not count, since its result has no jump.
void mark_visible_rounding(const Graph& graph, std::vector<Group>& groups);

}  // namespace strop
