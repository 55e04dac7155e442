#pragma once

#include "base/target.h"
#include "kernel/group.h"
#include "kernel/schedule.h"

namespace strop {

/// The kernels that compute a group as `schedule` says. Its algorithm must be one that suits the group.
Implementation implement(const Group& usual, const Schedule& schedule, const Target& target);

/// The target that a group's schedule is for. A processor computes those of a GPU that only prepare.
Target target_for(const Group& group, const Target& target);

/// The most rows that a tile of this many vectors can have without spilling a register, if a step
/// needs `temporaries` beside its factors.
int most_tile_rows(int vectors, const Target& target, int temporaries = 0);

}  // namespace strop
