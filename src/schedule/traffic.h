#pragma once

#include "kernel/schedule.h"
#include "schedule/workload.h"

namespace strop {

/// The least that one run of a group must move, in bytes: each element that it touches, once.
struct Traffic {
  int64_t weights = 0;
  int64_t activations = 0;  ///< read and written
};

/// The weights count as the schedule's algorithm stores them.
Traffic traffic_of(const Group& group, const Schedule& schedule, std::span<const int64_t> sizes);

/// The multiplications and additions of the schedule's algorithm, without Winograd's transforms. One use of
/// a multiplier counts as one of each, however many steps it takes.
double executed_operations(const Workload& work, const Schedule& schedule);

}  // namespace strop
