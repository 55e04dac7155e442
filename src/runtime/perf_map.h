#pragma once

#include "runtime/plan.h"

namespace strop {

/// Tells `perf` the names of the plan's kernels, if it started this process or STROP_PERF_MAP is 1. Equal
/// layers share their code, which gets the first one's name.
void name_kernels_for_perf(const Plan& plan);

}  // namespace strop
