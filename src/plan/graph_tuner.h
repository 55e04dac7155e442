#pragma once

#include "schedule/task.h"

// Chooses the layouts of all groups together, so that kernels and conversions cost the least in all.

namespace strop {

/// A task's best schedule for one pair of layouts.
struct Offer {
  Schedule schedule;
  double cost = 0;
};

/// What kernels and conversions cost, all in any one unit.
struct Prices {
  std::vector<std::vector<Offer>> offers;  ///< by task; the first is what it takes if nothing is chosen
  std::function<double(const GroupTensor&, const LayoutPair&)> conversion;
};

enum class Solver : uint8_t {
  automatic,  ///< `dp` if that is quick, and otherwise `pbqp`
  dp,
  pbqp,
  greedy,  ///< each task's cheapest offer, whatever conversions follow
  off,     ///< each task's first offer
};

std::string_view name_of(Solver solver);
/// Throws an Error that lists the names.
Solver solver_named(std::string_view name);

struct Layouts {
  std::vector<Schedule> schedules;  ///< by group
  Solver solver = Solver::off;      ///< the one that gave them
  bool optimal = false;             ///< provably, at these prices
  double cost = 0;
  double first_offers_cost = 0;
};

/// In the analytic model's cycles. Each task's first offer is its choice, in the usual layouts.
Prices analytic_prices(const Fused& model);

/// Throws an InputError if `dp` is asked for, and would pass its bound.
Layouts solve_layouts(const Fused& model, const Prices& prices, Solver solver);

/// `choices`, with the schedule of each group that is not to have the usual layouts.
std::vector<Choice> with_layouts(std::vector<Choice> choices, const std::vector<Schedule>& schedules);

}  // namespace strop
