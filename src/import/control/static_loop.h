#pragma once

#include "import/control/loop.h"

namespace strop::control {

/// The loop's results as nodes of the graph, given one step as it was recorded. All its steps then run in one
/// parallel region, and what does not depend on a state is computed for all of them at once.
///
/// Nothing if the step has actions of its own, if the steps cannot be counted beforehand, or if the history
/// of the states, which such a loop keeps, would be far larger than the data that it goes through.
std::optional<Items> in_graph(FlowBuilder& flow, const Loop& loop, const Var& counter, const Recorded& step);

}  // namespace strop::control
