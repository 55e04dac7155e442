#pragma once

#include "base/target.h"
#include "kernel/group.h"
#include "kernel/schedule.h"

namespace strop {

/// The kernels that compute a group as `schedule` says. Its algorithm must be one that suits the group.
Implementation implement(const Group& usual, const Schedule& schedule, const Target& target,
                         int first_variable = 0);

/// The target that a group's schedule is for. A processor computes those of a GPU that only prepare.
Target target_for(const Group& group, const Target& target);

}  // namespace strop
