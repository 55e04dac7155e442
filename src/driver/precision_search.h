#pragma once

#include "driver/layer_trials.h"

// Picks one option for each layer: the least time within a bound on the error. Squared errors about add up,
// which makes it a multiple-choice knapsack problem. Its greedy solutions form a ladder from float32 to the
// fastest, and measurements find the last rung within the bound.

namespace strop {

/// The number of each layer's option.
using Picks = std::vector<int>;

/// `is_within` measures. The search ends once it could save only `least_gain` of the layers' time, and tries
/// nothing whose sensitivities add up to more than `hopeless`.
Picks fastest_within(const std::vector<LayerOptions>& layers,
                     const std::function<bool(const Picks&)>& is_within, double least_gain, double hopeless);

}  // namespace strop
