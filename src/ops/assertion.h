#pragma once

#include "ops/value.h"

namespace strop::ops {

/// `x` itself. A call that reads it fails with an invalid value, unless every element of `holds` is true.
Value checked(Value x, Value holds);

/// Whether each element lies in [low, high], which NaN does not.
Value is_within(Value x, double low, double high);

}  // namespace strop::ops
