#pragma once

#include "ops/value.h"

namespace strop::ops {

/// NumPy's einsum. The operands are multiplied from the left, and each label is summed as early as it can be.
Value einsum(std::string_view equation, const std::vector<Value>& operands);

}  // namespace strop::ops
