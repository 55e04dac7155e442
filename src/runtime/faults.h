#pragma once

#include <cstdint>

#include "base/error.h"

// How a call refuses the values that it is given.

namespace strop {

/// An index in a call's data is out of range. Python sees an IndexError, as it would from PyTorch.
struct BadIndex : InputError {
  using InputError::InputError;
};

/// No axis is this long. A lookup with this limit picks nothing: it is an assertion, which fails as an
/// invalid value where the lookup is negative.
constexpr int64_t assertion_limit = int64_t{1} << 62;

}  // namespace strop
