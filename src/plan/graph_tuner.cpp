#include "plan/graph_tuner.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "kernel/layout.h"
#include "plan/arrangement.h"
#include "plan/assignment.h"
#include "schedule/cost.h"

namespace strop {
namespace {

constexpr std::array<std::string_view, 5> solver_names{"auto", "dp", "pbqp", "greedy", "off"};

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
    std::vector<int> layouts{};          // its options
    int writer = -1;                     // the first group that writes it, unless its layout is fixed
    std::vector<int> option_by_offer{};  // of that group
  };

  /// Its options are the layouts that the offers of its first writer ask for.
  HomeNode add_home(int writer, const std::vector<int>& asked) {
    HomeNode home{.writer = writer};
    for (const int layout : asked) {
      if (!contains(home.layouts, layout)) home.layouts.push_back(layout);
      home.option_by_offer.push_back(
          static_cast<int>(std::ranges::find(home.layouts, layout) - home.layouts.begin()));
    }
    home.node = problem.add(Costs(home.layouts.size()));
    return home;
  }

  /// The edge between a group and the home of one of its tensors costs a conversion where they disagree. The
  /// first writer cannot disagree.
  void connect(int number, int position) {
    const Group& group = model_.groups[number];
    const GroupTensor& tensor = group.tensors[position];
    if (!tensor.has_channels()) return;
    std::vector<int> asked;  // by offer
    for (const Offer& offer : *offers_[number])
      asked.push_back(effective_layout(tensor, layout_asked(group, position, offer.schedule.layouts)));

    const bool is_first_writer = !homes_.contains(tensor.home.node);
    if (is_first_writer) homes_[tensor.home.node] = add_home(number, asked);
    const HomeNode& home = homes_.at(tensor.home.node);
    const auto cost_of = [&](int layout, int held) -> double {
      if (layout == held) return 0;
      if (is_first_writer) return HUGE_VAL;
      return prices_.conversion(
          tensor, position == group.result() ? LayoutPair{layout, held} : LayoutPair{held, layout});
    };
    std::map<int, Costs> rows;  // by the layout that is asked for, so that each is priced once
    CostMatrix matrix;
    for (const int layout : asked) {
      Costs& row = rows[layout];
      if (row.empty()) {
        for (const int held : home.layouts) row.push_back(cost_of(layout, held));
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

std::string_view name_of(Solver solver) { return solver_names.at(static_cast<size_t>(solver)); }

Solver solver_named(std::string_view name) {
  const auto* found = std::ranges::find(solver_names, name);
  require(found != solver_names.end(), "unknown graph tuner {}: choose {}", in_quotes(name),
          joined(solver_names));
  return static_cast<Solver>(found - solver_names.begin());
}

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
    if (schedules[group].layouts != LayoutPair()) choices[group].schedule = schedules[group];
  }
  return choices;
}

}  // namespace strop
