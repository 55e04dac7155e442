#pragma once

#include "kernel/builder.h"

namespace strop {

/// Adds the kernels for a group of attention whose sequences have one query each, which run where `runs`
/// is 1. Returns false, and adds none, unless its keys and values lie in panels.
bool add_kernels_for_one_query(KernelBuilder& builder, const Sym& runs);

}  // namespace strop
