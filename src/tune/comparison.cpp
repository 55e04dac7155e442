#include "tune/comparison.h"

#include <cmath>

#include "base/numbers.h"

namespace strop {
namespace {

double sum_of(const std::vector<double>& seconds, const std::vector<int>& groups) {
  double sum = 0;
  for (const int group : groups) sum += seconds[group];
  return sum;
}

}  // namespace

double Comparison::before(const std::vector<int>& groups) const {
  std::vector<double> times;
  for (const Turn& turn : turns) times.push_back(sum_of(turn.before, groups));
  return median(times);
}

double Comparison::saving(const std::vector<int>& groups, double share) const {
  std::vector<double> savings;
  for (const Turn& turn : turns) savings.push_back(sum_of(turn.before, groups) - sum_of(turn.after, groups));
  return quantile(savings, share);
}

/// As in a notched box plot: 1.58 × IQR / √n.
double Comparison::noise(const std::vector<int>& groups) const {
  return 1.58 * (saving(groups, 0.75) - saving(groups, 0.25)) / std::sqrt(length(turns));
}

}  // namespace strop
