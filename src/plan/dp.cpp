#include <ranges>
#include <set>

#include "base/numbers.h"
#include "plan/assignment.h"

namespace strop {
namespace {

/// A cost for each combination of some nodes' options, row-major.
struct Table {
  std::vector<int> nodes;
  Costs costs;
};

struct Elimination {
  int node = 0;
  std::vector<int> neighbours;  // that are left by then
  std::vector<int> best{};      // for each combination of their options
};

/// The order of elimination: always the node with the smallest table next.
std::optional<std::vector<Elimination>> plan_eliminations(const Assignment& problem, int64_t most_states) {
  std::vector<std::set<int>> neighbours;
  for (const auto& edges : problem.edges) {
    const auto others = edges | std::views::keys;
    neighbours.emplace_back(others.begin(), others.end());
  }
  const auto entry_of = [&](int node) {
    double states = length(problem.costs[node]);
    for (const int other : neighbours[node]) states *= length(problem.costs[other]);
    return std::pair(states, node);
  };
  std::set<std::pair<double, int>> waiting;
  for (int node = 0; node < length(neighbours); ++node) waiting.insert(entry_of(node));
  std::vector<Elimination> order;
  for (double total = 0; !waiting.empty();) {
    const auto [states, node] = waiting.extract(waiting.begin()).value();
    total += states;
    if (total > static_cast<double>(most_states)) return std::nullopt;
    order.push_back({node, {neighbours[node].begin(), neighbours[node].end()}});
    for (const int other : neighbours[node]) {
      waiting.erase(entry_of(other));
      neighbours[other].insert(neighbours[node].begin(), neighbours[node].end());
      neighbours[other].erase(other);
      neighbours[other].erase(node);
      waiting.insert(entry_of(other));
    }
  }
  return order;
}

size_t position_in(const std::vector<int>& nodes, const std::vector<int>& picks, const Assignment& problem) {
  size_t position = 0;
  for (const int node : nodes) position = position * problem.costs[node].size() + picks[node];
  return position;
}

/// Counts through the options of `nodes`. Returns false after the last combination, with all at 0 again.
bool advance(const std::vector<int>& nodes, std::vector<int>& picks, const Assignment& problem) {
  return std::ranges::any_of(nodes | std::views::reverse, [&](int node) {
    picks[node] = (picks[node] + 1) % length(problem.costs[node]);
    return picks[node] != 0;
  });
}

/// For each combination of its neighbours' options, notes the node's best one, and returns what that costs.
Table eliminate(Elimination& step, const std::vector<Table>& tables, const Assignment& problem) {
  std::vector<int> picks(problem.costs.size());
  Table result{step.neighbours, {}};
  do {
    Costs sums = problem.costs[step.node];
    for (int pick = 0; pick < length(sums); ++pick) {
      picks[step.node] = pick;
      for (const Table& table : tables) sums[pick] += table.costs[position_in(table.nodes, picks, problem)];
    }
    const int best = cheapest(sums);
    result.costs.push_back(sums[best]);
    step.best.push_back(best);
  } while (advance(step.neighbours, picks, problem));
  return result;
}

}  // namespace

std::optional<Solution> solve_by_dp(const Assignment& problem, int64_t most_states) {
  std::optional<std::vector<Elimination>> order = plan_eliminations(problem, most_states);
  if (!order) return std::nullopt;
  std::vector<int> turns(problem.costs.size());
  for (int turn = 0; turn < length(*order); ++turn) turns[(*order)[turn].node] = turn;

  // A table waits for the first of its nodes to go.
  std::vector<std::vector<Table>> waiting(turns.size());
  for (Elimination& step : *order) {
    std::vector<Table> tables = std::move(waiting[step.node]);
    for (const auto& [other, matrix] : problem.edges[step.node]) {
      if (turns[other] < turns[step.node]) continue;
      Table& table = tables.emplace_back(Table{{step.node, other}, {}});
      for (const Costs& row : matrix) table.costs.insert(table.costs.end(), row.begin(), row.end());
    }
    Table left = eliminate(step, tables, problem);
    if (left.nodes.empty()) continue;
    const int next = std::ranges::min(left.nodes, {}, [&](int node) { return turns[node]; });
    waiting[next].push_back(std::move(left));
  }
  Solution solution{std::vector<int>(turns.size()), true};
  for (const Elimination& step : *order | std::views::reverse)
    solution.picks[step.node] = step.best[position_in(step.neighbours, solution.picks, problem)];
  return solution;
}

}  // namespace strop
