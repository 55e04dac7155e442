#pragma once

#include "support/harness.h"

namespace strop::test {

/// A few operators of the library on small tensors of awkward sizes, some of them symbolic. Its results are
/// smooth in its inputs, so float32 and float64 agree on them.
Graph random_graph(Random& random);

/// Any schedule of an algorithm that suits the task, including many that the analytic model never offers.
/// It has any layouts, and sometimes other schedules for ranges of dynamic sizes.
Choice random_choice(Random& random, const Fused& model, const Task& task);

TileFusion random_fusion(Random& random);

}  // namespace strop::test
