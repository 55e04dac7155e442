#pragma once

#include "runtime/held.h"

// Conversions between tensors and sequences of them. All are row-major.

namespace strop {

/// Joins `parts` along `axis`, which is a new one if `stacks`. There is at least one part.
Held join_tensors(Heap& heap, std::span<const Held> parts, int axis, bool stacks);

/// `lengths` is an int64 vector, or one length for all parts but the last. Unless it `keeps_axis`, each is 1.
std::vector<Held> split_tensor(Heap& heap, const Held& whole, int axis, const Held& lengths, bool keeps_axis);

}  // namespace strop
