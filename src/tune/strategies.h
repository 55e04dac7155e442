#pragma once

#include "schedule/space.h"

namespace strop {

struct Trial {
  Schedule schedule;
  double seconds = 0;
};

/// For each schedule, a cost of which only the order matters.
using Predict = std::function<std::vector<double>(const std::vector<Schedule>&)>;

/// What a strategy knows of one task, in one pair of layouts.
struct SearchState {
  const Space& space;
  const std::vector<Schedule>& ranked;  ///< by the analytic model, in the usual layouts
  std::vector<Trial> trials;            ///< fastest first; never empty
  std::function<bool(const Schedule&)> is_new;
  Predict predict;
  Rng& rng;
  std::vector<Schedule> elsewhere{};  ///< what won in similar tasks, the most similar first
};

/// Up to `count` distinct new schedules. None means that it has no more.
using Strategy = std::vector<Schedule> (*)(const SearchState& state, int count);

/// Throws an Error that lists the names.
Strategy strategy_named(std::string_view name);

/// The model for when there is no learned one: the analytic model as far as `trials` bear it out, corrected
/// by how wrong it was about similar schedules.
Predict predict_from_neighbours(const std::vector<Trial>& trials, const Workload& work,
                                const Setting& setting);

}  // namespace strop
