#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

// Choosing one option for each node of a graph, at the least cost of nodes and edges together.

namespace strop {

using Costs = std::vector<double>;
using CostMatrix = std::vector<Costs>;

/// The position of the least, and of the first among equals.
int cheapest(const Costs& costs);

struct Assignment {
  /// Adds a node with the cost of each of its options, and returns its number.
  int add(Costs options);
  /// Adds `matrix[i][j]` to the cost where `a` takes option i and `b` option j. It may be infinite.
  void connect(int a, int b, const CostMatrix& matrix);
  /// `picks` has an option for each node.
  double cost_of(const std::vector<int>& picks) const;

  std::vector<Costs> costs;  ///< by node and option
  /// For each node, by neighbour, with the node's own options as rows. So each edge stands twice.
  std::vector<std::map<int, CostMatrix>> edges;
};

struct Solution {
  std::vector<int> picks;
  bool optimal = false;  ///< provably
};

/// Dynamic programming that eliminates one node at a time. It is exact, and gives up at once if its tables
/// would have more than `most_states` entries in all.
std::optional<Solution> solve_by_dp(const Assignment& problem, int64_t most_states);

/// Partitioned Boolean quadratic programming. Nodes with up to two neighbours are folded into those without
/// loss. Where there is none, the best-connected node is decided by looking one edge ahead, which forfeits
/// the proof.
Solution solve_by_pbqp(const Assignment& problem);

}  // namespace strop
