#pragma once

#include <optional>

#include "lower/real.h"

namespace strop {

/// Those functions of `runtime/functions.h` that no library has for vectors, in terms of those that one has.
/// Nothing for any other.
std::optional<Real> special_function(std::string_view name, const std::vector<Real>& arguments);

}  // namespace strop
