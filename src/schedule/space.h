#pragma once

#include "base/target.h"
#include "kernel/schedule.h"
#include "schedule/workload.h"

namespace strop {

/// What schedules are chosen for.
struct Setting {
  Target target;
  int opt_level = 3;
  bool cold_weights = false;  ///< the model outgrows the cache, so each call reads its weights from memory
};

/// The schedules worth considering, best first by the analytic model. Never empty.
std::vector<Schedule> ranked_schedules(const Workload& work, const Setting& setting);

/// The schedule with one of its details changed: those that the analytic model sets by rule and does not
/// rank.
std::vector<Schedule> variants_of(const Schedule& schedule);

/// `schedule`, with those details as `source` has them.
Schedule with_details(Schedule schedule, const Schedule& source);

/// Whether `schedule` is one of `space`, or a variant of one.
bool is_offered(const Schedule& schedule, const std::vector<Schedule>& space);

}  // namespace strop
