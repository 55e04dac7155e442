#pragma once

#include "schedule/space.h"

// The analytic model. Most users never tune, so its first choice has to be good alone.

namespace strop {

/// The cycles that the slowest thread will take. Only the order of two predictions means anything.
double predicted_cycles(const Workload& work, const Schedule& schedule, const Setting& setting);

/// The cycles to turn one row of the A operand into long blocks of int16, if the products take those.
double converting_cycles(const Products& products, const Target& target);

/// The cycles to copy a tensor from one layout to another.
double conversion_cycles(const GroupTensor& tensor, const LayoutPair& layouts, const Target& target);

/// Turns on the prefetching that is likely to pay.
void set_prefetching(Schedule& schedule, const Workload& work, const Setting& setting);

}  // namespace strop
