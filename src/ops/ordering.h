#pragma once

#include "ops/reduction.h"

// Operators that depend on the order of elements along an axis. NaN counts as greater than any number.

namespace strop::ops {

/// The running combination by add, mul, min, max or log_add_exp.
Value scan(Op combine, Value x, int64_t axis);

/// Where the running min or max was last met.
Value running_extreme_position(Op extreme, Value x, int64_t axis);

/// Where the min or max is first met, or the first NaN.
Value extreme_position(Op extreme, Value x, int64_t axis, KeepDims keep);

enum class Direction : uint8_t { ascending, descending };

/// The positions of the first `count` elements in sorted order. Equal ones keep their order.
Value sorted_positions(Value x, int64_t axis, const Sym& count, Direction direction);

/// Where the lower middle element is, with the axis kept. The first NaN wins if there is one, unless
/// `skip_nan`.
Value median_position(Value x, int64_t axis, bool skip_nan);

enum class Side : uint8_t { left, right };

/// Where each of `values` would go in `sorted`, which is one vector or one for each row of `values`.
Value insertion_position(Value sorted, Value values, Side side);

}  // namespace strop::ops
