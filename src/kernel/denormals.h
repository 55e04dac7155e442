#pragma once

#include "kernel/kernel.h"

namespace strop {

/// Whether the kernel may take float32 numbers below 2^-126 for zero. Multiplying one can cost thirty times
/// as much on Intel's processors, but some operations make a large difference out of that small one.
bool may_flush_denormals(const Kernel& kernel);

}  // namespace strop
