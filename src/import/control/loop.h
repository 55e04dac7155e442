#pragma once

#include "import/control/flow_builder.h"

namespace strop::control {

/// Gives whether to go on, the next states, and then an element for each tensor that the loop collects.
using Step = std::function<Items(const Sym& step, const Items& states)>;

struct Loop {
  Sym most = largest_size;  ///< steps
  Value starts;             ///< whether it takes a first one
  Items initial;
  Step step;
  bool stacks = true;  ///< what it collects, along a new first axis. Otherwise those are sequences.
  /// What it would collect, if a step that cannot be imported may yet never be taken.
  std::function<std::optional<std::vector<Type>>()> declared{};
};

/// The last states, and then what it collected. A loop whose steps can be counted beforehand and keep their
/// shapes becomes part of the graph, as a recurrent layer does. Any other is an action of the flow.
Items repeat(FlowBuilder& flow, const Loop& loop);

/// A loop of exactly `count` steps, which therefore give no condition.
Loop counted_loop(Graph& graph, const Sym& count, Items initial, const Step& step);

}  // namespace strop::control
