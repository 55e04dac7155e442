#pragma once

#include "ir/draft.h"

namespace strop {

struct Segments {
  Flow flow;
  std::vector<Graph> graphs;  ///< by program, in the order of the flow's text
};

/// Puts a run before each action, of the nodes that it needs and that have not been computed. So every node
/// is computed as late as it can be within its own block, and a static model is one segment. A tensor that
/// passes only from run to run has no order yet, in the graphs on either side.
Segments cut_segments(const Draft& draft);

}  // namespace strop
