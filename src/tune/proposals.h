#pragma once

#include "tune/task.h"

namespace strop {

/// Picks one task's next candidate. The top of the analytic ranking is full of near twins, so it takes turns
/// between three kinds: the best-ranked schedule that is unlike all tried so far, the best-ranked neighbour
/// of the winner, and a variant of the winner.
class Proposals {
 public:
  /// Nothing when all that is worth trying has been tried.
  std::optional<Schedule> next(const Task& task);

 private:
  std::optional<Schedule> unlike_the_tried(const Task& task) const;
  std::optional<Schedule> neighbour(const Task& task) const;
  std::optional<Schedule> variant(const Task& task) const;
  /// To the nearest schedule that was tried, not counting details.
  int novelty(const Schedule& schedule) const;

  std::vector<Schedule> tried_;
  int turn_ = 0;
};

}  // namespace strop
