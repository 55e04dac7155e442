#pragma once

#include <cmath>

#include "driver/layer_trials.h"

// Picks one option for each layer: the least time within a bound on the error. Squared errors about add up,
// which makes it a multiple-choice knapsack problem. Its greedy solutions form a ladder from float32 to the
// fastest, and measurements find the last rung within the bound.

namespace strop {

/// The number of each layer's option.
using Picks = std::vector<int>;

struct Search {
  std::function<bool(const Picks&)> is_within;  ///< measures the error
  /// The whole model's time, in any unit. An option's own time is that among layers of its form. Beside
  /// others it may need a conversion or undo a fusion, and is then left out. Without this, the times just add
  /// up.
  std::function<double(const Picks&)> time_of{};
  double least_gain = 0;       ///< the search ends once it could save only this share of the layers' time
  double hopeless = HUGE_VAL;  ///< it tries nothing whose sensitivities add up to more
};

Picks fastest_within(const std::vector<LayerOptions>& layers, const Search& search);

}  // namespace strop
