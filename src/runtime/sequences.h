#pragma once

#include "runtime/held.h"

// Between tensors and sequences of them. All are row-major.

namespace strop {

/// Along `axis`, which is a new one if `stacks`. There is at least one part.
Held join_tensors(Heap& heap, std::span<const Held> parts, int axis, bool stacks);

/// `lengths` is an int64 vector, or one length for all parts but the last.
std::vector<Held> split_tensor(Heap& heap, const Held& whole, int axis, const Held& lengths, bool keeps_axis);

}  // namespace strop
