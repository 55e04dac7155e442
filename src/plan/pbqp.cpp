#include <cmath>
#include <ranges>
#include <set>

#include "base/numbers.h"
#include "plan/assignment.h"

namespace strop {
namespace {

constexpr int undecided = -1;

/// The least that two or three rows of costs add up to.
template <class... Rows>
double least_sum(const Costs& first, const Rows&... others) {
  double least = HUGE_VAL;
  for (size_t i = 0; i < first.size(); ++i) least = std::min(least, (first[i] + ... + others[i]));
  return least;
}

/// A node that is taken out keeps its own costs and edges, and its neighbours forget it.
class Reduction {
 public:
  explicit Reduction(Assignment problem)
      : problem_(std::move(problem)), decided_(problem_.costs.size(), undecided) {
    for (int node = 0; node < length(decided_); ++node) waiting_.insert(entry_of(node));
  }

  Solution solve() {
    std::vector<int> order;
    while (!waiting_.empty()) {
      const bool folds = waiting_.begin()->first <= 2;
      const int node = waiting_.extract(folds ? waiting_.begin() : std::prev(waiting_.end())).value().second;
      const auto neighbours = problem_.edges[node] | std::views::keys;
      for (const int other : neighbours) waiting_.erase(entry_of(other));
      if (folds) {
        fold(node);
      } else {
        decide(node);
      }
      for (const int other : neighbours) {
        problem_.edges[other].erase(node);
        waiting_.insert(entry_of(other));
      }
      order.push_back(node);
    }
    return unfold(order);
  }

 private:
  /// In the reverse of the order in which they were taken out, folded nodes answer their neighbours' picks.
  Solution unfold(const std::vector<int>& order) const {
    Solution solution{decided_, std::ranges::count(decided_, undecided) == std::ssize(decided_)};
    for (const int node : order | std::views::reverse) {
      if (decided_[node] != undecided) continue;
      Costs sums = problem_.costs[node];
      for (const auto& [other, matrix] : problem_.edges[node]) {
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += matrix[i][solution.picks[other]];
      }
      solution.picks[node] = cheapest(sums);
    }
    return solution;
  }

  std::pair<int, int> entry_of(int node) const { return {length(problem_.edges[node]), node}; }

  /// Moves the least that a node can cost onto its one neighbour, or onto an edge between its two.
  void fold(int node) {
    const std::map<int, CostMatrix>& edges = problem_.edges[node];
    if (edges.empty()) return;
    const Costs& own = problem_.costs[node];
    const int a = edges.begin()->first;
    const int b = edges.rbegin()->first;
    const CostMatrix& from_a = problem_.edges[a].at(node);
    if (a == b) {
      for (size_t i = 0; i < from_a.size(); ++i) problem_.costs[a][i] += least_sum(own, from_a[i]);
      return;
    }
    CostMatrix through(from_a.size());
    for (size_t i = 0; i < from_a.size(); ++i) {
      for (const Costs& from_b : problem_.edges[b].at(node))
        through[i].push_back(least_sum(own, from_a[i], from_b));
    }
    problem_.connect(a, b, through);
  }

  /// Picks the option that looks best one edge ahead, and moves its edges' costs onto the neighbours.
  void decide(int node) {
    Costs outlook = problem_.costs[node];
    for (const auto& [other, matrix] : problem_.edges[node]) {
      for (size_t i = 0; i < outlook.size(); ++i) outlook[i] += least_sum(matrix[i], problem_.costs[other]);
    }
    const int pick = decided_[node] = cheapest(outlook);
    for (const auto& [other, matrix] : problem_.edges[node]) {
      for (size_t j = 0; j < matrix[pick].size(); ++j) problem_.costs[other][j] += matrix[pick][j];
    }
  }

  Assignment problem_;
  std::vector<int> decided_;               // the picks of the nodes that could not be folded
  std::set<std::pair<int, int>> waiting_;  // by their number of neighbours
};

}  // namespace

Solution solve_by_pbqp(const Assignment& problem) { return Reduction(problem).solve(); }

}  // namespace strop
