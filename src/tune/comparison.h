#pragma once

#include <vector>

namespace strop {

/// A comparison of fewer turns proves nothing.
constexpr int fewest_turns = 5;

/// The seconds that each group took in two programs, in turns that followed each other closely. A shared
/// machine changes speed from second to second, so only times within one turn are set against each other.
struct Comparison {
  struct Turn {
    std::vector<double> before;
    std::vector<double> after;
  };
  std::vector<Turn> turns;

  /// The median over the turns, for these groups together in the first program.
  double before(const std::vector<int>& groups) const;

  /// Seconds that the second program saves on these groups. It saves less in a `share` of the turns.
  double saving(const std::vector<int>& groups, double share) const;
  double median_saving(const std::vector<int>& groups) const { return saving(groups, 0.5); }
  /// Half the width of that median's 95% interval.
  double noise(const std::vector<int>& groups) const;
};

}  // namespace strop
