#pragma once

#include "ops/value.h"

// Operators whose indices are tensors. An index that is out of range makes the call fail.

namespace strop::ops {

/// What a negative index means.
enum class Negative : uint8_t { is_error, counts_from_end };

/// Some elements of a tensor, arranged in a shape of their own. They can be read or written.
struct Selection {
  Value source;
  Shape shape;
  std::function<Scalar(const Index&)> element;  ///< one load of the source
};

/// x at `index`, with `axes` replaced by the values of `positions`.
Scalar look_up(Value x, Index index, const std::vector<int>& axes, const std::vector<Scalar>& positions,
               Negative negative);

/// NumPy's x[:, a, :, b]. The indices broadcast together, and their axes take the place of those that they
/// index if these are neighbours, and otherwise come first.
Selection indexed(Value x, const std::vector<std::optional<Value>>& indices, Negative negative);
/// With the indices for neighbouring axes, from `axis` on.
Selection indexed(Value x, int64_t axis, const std::vector<Value>& indices, Negative negative);
/// [i, j] is x[i, indices[i, j]], for axis 1.
Selection indexed_along(Value x, int64_t axis, Value indices, Negative negative);

Value gather(const Selection& selection);

/// An embedding is take(table, 0, {ids}).
inline Value take(Value x, int64_t axis, const std::vector<Value>& indices, Negative negative) {
  return gather(indexed(x, axis, indices, negative));
}

inline Value take_along(Value x, int64_t axis, Value indices, Negative negative) {
  return gather(indexed_along(x, axis, indices, negative));
}

/// The source, with each selected element in turn combined with its value, or replaced if `combine` is
/// select.
Value scatter(const Selection& selection, Op combine, Value values);

/// The mean of each element and all the values for it. That of integers is rounded down.
Value scatter_mean(const Selection& selection, Value values);

/// The int64 numbers of Python's range(start, stop, step).
Value range(Graph& graph, const Sym& start, const Sym& stop, int64_t step);

/// 0, 1, ..., count - 1, in the graph of `like`.
inline Value counting(Value like, const Sym& count) { return range(*like.graph, 0, count, 1); }

/// Each element's own position along an axis.
Value positions_along(Value x, int64_t axis);

/// The sizes as an int64 vector.
Value sizes_vector(Graph& graph, const Shape& sizes);

}  // namespace strop::ops
