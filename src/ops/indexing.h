#pragma once

#include "ops/value.h"

// Operators whose indices are tensors. An index that is out of range makes the call fail.

namespace strop::ops {

enum class Negative : uint8_t { is_error, counts_from_end };

/// NumPy's x[:, ..., a, b, ...]: the `indices` broadcast together, and replace as many axes from `axis` on.
/// An embedding is take(table, 0, {ids}).
Value take(Value x, int64_t axis, const std::vector<Value>& indices, Negative negative);

/// result[i, j] = x[i, indices[i, j]], for axis 1.
Value take_along(Value x, int64_t axis, Value indices, Negative negative);

/// The int64 numbers of Python's range(start, stop, step).
Value range(Graph& graph, const Sym& start, const Sym& stop, int64_t step);

/// The sizes as an int64 vector.
Value sizes_vector(Graph& graph, const Shape& sizes);

}  // namespace strop::ops
