#pragma once

#include "import/control/flow_builder.h"

namespace strop::control {

/// How many steps a loop takes, if its conditions only compare counters with what no step changes.
struct TripCount {
  Sym steps;
  /// What must not be negative in any step for that to hold: the counters are exact in their types.
  std::vector<Sym> margins;
};

/// `goes_on` is what a step yields, and `varies` says which nodes depend on a state. A bound that depends on
/// data is read in the open block.
std::optional<TripCount> trip_count(FlowBuilder& flow, const Sym& most, Value starts, Value goes_on,
                                    const Var& counter, const std::function<bool(int)>& varies);

}  // namespace strop::control
