#include "plan/graph_tuner.h"

#include <cmath>

#include "base/error.h"
#include "kernel/layout.h"
#include "plan/arrangement.h"
#include "plan/assignment.h"
#include "schedule/cost.h"

namespace strop {
namespace {

// DP takes some 20 ns for each state, and every compilation runs `auto`.
constexpr int64_t quick_states = 2'000'000;
constexpr int64_t most_states = 200'000'000;

/// Node i is group i, whose options are its offers. Then each home has a node, whose options are layouts.
/// Sharing a home is what ties the operands of an add, or the parts of a concat.
class LayoutProblem {
 public:
  LayoutProblem(const Fused& model, const Prices& prices)
      : model_(model), prices_(prices), offers_(model.groups.size()) {
    for (size_t task = 0; task < model.tasks.size(); ++task) {
      for (const int group : model.tasks[task].groups) offers_[group] = &prices.offers[task];
    }
    for (const std::vector<Offer>* offers : offers_) {
      Costs costs;
      for (const Offer& offer : *offers) costs.push_back(offer.cost);
      problem.add(costs);
    }
    for (const int home : fixed_homes(model)) homes_[home] = {problem.add({0}), {usual_layout}};
    for (int group = 0; group < length(model.groups); ++group) {
      for (int tensor = 0; tensor < length(model.groups[group].tensors); ++tensor) connect(group, tensor);
    }
  }

  /// With `pick` of its offers for each group, and each home as its first writer has it.
  std::vector<int> picks_by(const std::function<int(const std::vector<Offer>&)>& pick) const {
    std::vector<int> picks(problem.costs.size());
    for (size_t group = 0; group < offers_.size(); ++group) picks[group] = pick(*offers_[group]);
    for (const auto& [id, home] : homes_) {
      if (home.writer >= 0) picks[home.node] = home.option_by_offer[picks[home.writer]];
    }
    return picks;
  }

  std::vector<Schedule> schedules_of(const std::vector<int>& picks) const {
    std::vector<Schedule> schedules;
    for (size_t group = 0; group < offers_.size(); ++group)
      schedules.push_back((*offers_[group])[picks[group]].schedule);
    return schedules;
  }

  Assignment problem;

 private:
  struct HomeNode {
    int node = 0;
    std::vector<int> layouts{};
    int writer = -1;
    std::vector<int> option_by_offer{};
  };

  void connect(int number, int position) {
    const Group& group = model_.groups[number];
    const GroupTensor& tensor = group.tensors[position];
    if (!tensor.has_channels()) return;
    const auto side = follows_reads(group, position) ? &Schedule::reads : &Schedule::writes;
    std::vector<int> asked;
    for (const Offer& offer : *offers_[number])
      asked.push_back(effective_layout(tensor, offer.schedule.*side));

    const auto [entry, is_first_writer] = homes_.try_emplace(tensor.home.node);
    HomeNode& home = entry->second;
    if (is_first_writer) {
      for (const int layout : asked) {
        if (!contains(home.layouts, layout)) home.layouts.push_back(layout);
        home.option_by_offer.push_back(
            static_cast<int>(std::ranges::find(home.layouts, layout) - home.layouts.begin()));
      }
      home.node = problem.add(Costs(home.layouts.size()));
      home.writer = number;
    }
    std::map<int, Costs> rows;  // by the layout that is asked for
    CostMatrix matrix;
    for (const int layout : asked) {
      Costs& row = rows[layout];
      for (const int held : row.empty() ? home.layouts : std::vector<int>()) {
        const LayoutPair copy =
            position == group.result() ? LayoutPair{layout, held} : LayoutPair{held, layout};
        row.push_back(layout == held ? 0 : is_first_writer ? HUGE_VAL : prices_.conversion(tensor, copy));
      }
      matrix.push_back(row);
    }
    problem.connect(number, home.node, matrix);
  }

  const Fused& model_;
  const Prices& prices_;
  std::vector<const std::vector<Offer>*> offers_;  // by group
  std::map<int, HomeNode> homes_;
};

int cheapest_offer(const std::vector<Offer>& offers) {
  return static_cast<int>(std::ranges::min_element(offers, {}, &Offer::cost) - offers.begin());
}

}  // namespace

Prices analytic_prices(const Fused& model) {
  Prices prices{{}, [target = model.setting.target](const GroupTensor& tensor, const LayoutPair& layouts) {
                  return conversion_cycles(tensor, layouts, target);
                }};
  for (const Task& task : model.tasks) {
    const auto cycles = [&](const Schedule& schedule) {
      return predicted_cycles(task.work, schedule, model.setting);
    };
    std::vector<Offer>& offers = prices.offers.emplace_back();
    for (const LayoutPair& pair : layout_pairs(model.groups[task.groups[0]], model.setting.target)) {
      const auto cycles_there = [&](const Schedule& schedule) { return cycles(in_layouts(schedule, pair)); };
      // A measured schedule stands, whatever the analytic model thinks of it.
      const Schedule best = task.choice.tuned || offers.empty()
                                ? task.choice.schedule
                                : std::ranges::min(task.leaders, {}, cycles_there);
      offers.push_back({in_layouts(best, pair), cycles_there(best)});
    }
  }
  return prices;
}

Layouts solve_layouts(const Fused& model, const Prices& prices, Solver solver) {
  const LayoutProblem layouts(model, prices);
  const Assignment& problem = layouts.problem;
  const std::vector<int> first = layouts.picks_by([](const std::vector<Offer>&) { return 0; });
  std::optional<Solution> solution;
  if (solver == Solver::automatic || solver == Solver::dp) {
    solution = solve_by_dp(problem, solver == Solver::dp ? most_states : quick_states);
    require<InputError>(
        solution || solver != Solver::dp,
        "the graph tuner 'dp' would need more than {} states for this model: use 'pbqp' or 'auto'",
        most_states);
    solver = solution ? Solver::dp : Solver::pbqp;
  }
  if (solver == Solver::pbqp) solution = solve_by_pbqp(problem);
  if (solver == Solver::greedy) solution = {layouts.picks_by(cheapest_offer)};
  Solution found = solution.value_or(Solution{first});
  constexpr double rounding = 1e-9;  // a tie changes nothing
  if (solver != Solver::greedy && problem.cost_of(found.picks) >= problem.cost_of(first) * (1 - rounding))
    found.picks = first;
  return {layouts.schedules_of(found.picks), solver, found.optimal, problem.cost_of(found.picks),
          problem.cost_of(first)};
}

std::vector<Choice> with_layouts(std::vector<Choice> choices, const std::vector<Schedule>& schedules) {
  for (size_t group = 0; group < choices.size(); ++group) {
    if (layouts_of(schedules[group]) != LayoutPair()) choices[group].schedule = schedules[group];
  }
  return choices;
}

}  // namespace strop
