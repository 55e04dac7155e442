#pragma once

#include "tune/bench.h"
#include "tune/task_search.h"

namespace strop {

/// One graph's part in a tuning run.
struct Participant {
  const Subject& subject;
  std::unique_ptr<Bench> bench;
  std::vector<TaskSearch*> searches{};  ///< by task; null for those that only prepare, or are empty
  double call_seconds = 0;
  double build_seconds = 0;
};

struct Verdict {
  double before = 0;  ///< seconds for one call of the graph
  double after = 0;
  double noise = 0;
  LayoutReport layouts{};
};

/// About how long `confirm` would take, given all the time it wants.
double seconds_to_confirm(const Participant& graph);

/// Tries the searches' finalists inside the whole graph, then the layouts that the graph tuner chooses, and
/// stores the outcome, or what the graph began with if that is as fast. `settled` has the tasks that an
/// earlier graph decided, and gets this one's.
Verdict confirm(Participant& graph, Measurer& measurer, std::map<const TaskSearch*, Schedule>& settled,
                double deadline);

}  // namespace strop
