#pragma once

#include "schedule/space.h"

namespace strop {

/// Groups that are equal, and so share a schedule and its code.
struct Task {
  std::string description;  ///< the group's text, with the hints of its sizes
  Workload work;
  std::vector<int> groups;
  std::vector<Schedule> ranked;
  Schedule schedule;
  bool tuned = false;  ///< the schedule was measured, now or earlier
};

/// Each with the analytic model's first choice.
std::vector<Task> find_tasks(const std::vector<Group>& groups, const Setting& setting);

std::vector<Schedule> schedules_of(const std::vector<Task>& tasks);

}  // namespace strop
