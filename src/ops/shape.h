#pragma once

#include "ops/value.h"

// Operators that move elements without changing them.

namespace strop::ops {

/// One size may be -1, for whatever is left.
Value reshape(Value x, Shape shape);
/// Axis i of the result is axis `order[i]` of x.
Value permute(Value x, const std::vector<int64_t>& order);
Value transpose(Value x, int64_t first, int64_t second);
Value move_axis(Value x, int64_t from, int64_t to);
/// A matrix whose rows are the axes before `axis`, which may be the rank.
Value as_matrix(Value x, int64_t axis);
/// A copy that is stored with its last axis innermost, for lookups whose vectors should run along that.
Value stored_row_major(Value x);
Value expand(Value x, const Shape& shape);
/// `axes` are of the result.
Value unsqueeze(Value x, const std::vector<int64_t>& axes);
/// Drops those of `axes` that have size 1.
Value squeeze(Value x, const std::vector<int64_t>& axes);
std::vector<int64_t> all_axes(Value x);

/// As Python's x[start:stop:step] along one axis.
Value slice(Value x, int64_t axis, const Sym& start, const Sym& stop, int64_t step);
/// As x[index] along one axis.
Value select(Value x, int64_t axis, const Sym& index);
std::vector<Value> split(Value x, int64_t axis, const Shape& sizes);
Value concat(const std::vector<Value>& parts, int64_t axis);
/// Along a new axis.
Value stack(std::vector<Value> parts, int64_t axis);
/// One element of the concatenation.
Scalar joined_element(const std::vector<Value>& parts, int axis, Index index);

/// Adds `before[i]` and `after[i]` elements to each axis; a negative count removes them.
Value pad(Value x, const Shape& before, const Shape& after, const Scalar& fill);

/// What lies beyond an edge: for a b c, it is `c b | a b c`, `a a | a b c` or `b c | a b c`.
enum class Border : uint8_t { reflect, repeat, wrap };
Value pad(Value x, const Shape& before, const Shape& after, Border border);

Value flip(Value x, const std::vector<int64_t>& axes);
/// Repeats x along each axis until it has `shape`, which may have more axes in front.
Value tile(Value x, const Shape& shape);
/// Each element `count` times in a row, along one axis.
Value repeat_each(Value x, int axis, const Sym& count);

/// Drops two axes, and appends one for the elements [i, i + offset].
Value diagonal(Value x, int64_t offset, int64_t first, int64_t second);
/// The axis counts windows that are `step` apart, and a new last one runs through each.
Value windows(Value x, int64_t axis, const Sym& size, const Sym& step);

/// x after x[start::step] = part, along one axis. `start` may count from the end.
Value with_slice(Value x, Value part, int64_t axis, const Sym& start, int64_t step);

}  // namespace strop::ops
