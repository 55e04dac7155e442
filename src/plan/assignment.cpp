#include "plan/assignment.h"

#include "base/numbers.h"

namespace strop {

int cheapest(const Costs& costs) { return static_cast<int>(std::ranges::min_element(costs) - costs.begin()); }

int Assignment::add(Costs options) {
  costs.push_back(std::move(options));
  edges.emplace_back();
  return length(costs) - 1;
}

void Assignment::connect(int a, int b, const CostMatrix& matrix) {
  const size_t rows = costs[a].size();
  const size_t columns = costs[b].size();
  if (rows == 1 || columns == 1) {  // one end has no choice, so the other bears the cost
    Costs& own = costs[rows == 1 ? b : a];
    for (size_t i = 0; i < own.size(); ++i) own[i] += rows == 1 ? matrix[0][i] : matrix[i][0];
    return;
  }
  CostMatrix& forward = edges[a].try_emplace(b, rows, Costs(columns)).first->second;
  CostMatrix& backward = edges[b].try_emplace(a, columns, Costs(rows)).first->second;
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < columns; ++j) backward[j][i] = forward[i][j] += matrix[i][j];
  }
}

double Assignment::cost_of(const std::vector<int>& picks) const {
  double total = 0;
  for (int node = 0; node < length(costs); ++node) {
    total += costs[node][picks[node]];
    for (const auto& [other, matrix] : edges[node]) {
      if (other < node) total += matrix[picks[node]][picks[other]];
    }
  }
  return total;
}

}  // namespace strop
