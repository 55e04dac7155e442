#pragma once

#include "schedule/space.h"

// The schedules of a GPU, and its analytic model. The functions of `space.h` and `cost.h` pass on to these.

namespace strop {

Template gpu_template(const Workload& work, const Setting& setting, Breadth breadth);

/// Whether it is well formed, and within the device's limits on threads, registers and shared memory.
bool fits_gpu(const Schedule& schedule, const Workload& work, const Setting& setting);

/// About how many a thread of a Contract needs.
int registers_of(const Tiling& tiling);

double gpu_cycles(const Workload& work, const Schedule& schedule, const Setting& setting);

}  // namespace strop
