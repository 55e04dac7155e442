#pragma once

#include "tune/database.h"
#include "tune/measure.h"

namespace strop {

struct TuningProgress {
  double elapsed = 0;
  int candidates = 0;  ///< timed so far
  int rejected = 0;    ///< for giving another result
  double before = 0;   ///< seconds for one call
  double after = 0;
  bool done = false;
};

struct Search {
  double seconds = 0;
  /// Builds the model with one schedule for each task, ready to run.
  std::function<std::unique_ptr<Program>(const std::vector<Schedule>&)> build;
  /// Called after each round. What it throws ends the search; winners up to then are stored already.
  std::function<void(const TuningProgress&)> report;
};

/// Improves the tasks' schedules, and stores the winners.
///
/// Each round gives every costly task one candidate, and builds and times the whole model with all of them at
/// once. A candidate must beat the winner so far in a short comparison, then in most turns of a long one, and
/// the model must still give its first results. At the end the tuned model must beat the first.
TuningProgress tune(std::vector<Task>& tasks, Bench& bench, Database& database, const Search& search);

}  // namespace strop
