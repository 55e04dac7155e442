#pragma once

#include "kernel/group.h"

namespace strop {

/// Whether tiles of `width` columns can read the B operand of one of the group's stages where it lies, as
/// they can a page of a cache. Its rows must be close together, and a last panel that overhangs must stay
/// inside it.
bool lies_in_panels(const Group& group, const Stage& product, int width);

}  // namespace strop
