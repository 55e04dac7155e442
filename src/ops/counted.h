#pragma once

#include "ops/value.h"

// Operators whose results have a size that depends on data. They compute it, and have the caller read it.

namespace strop::ops {

/// Turns an int64 with no axes into a size, which is at most `most`.
using ReadSize = std::function<Sym(Value count, int64_t most)>;

/// Where a boolean vector is true, in order.
Value true_positions(Value mask, const ReadSize& read);

/// For each axis, the coordinates of the elements that are not zero, in row-major order.
Value nonzero(Value x, const ReadSize& read);

struct Unique {
  Value first;    ///< where each distinct row is first met
  Value inverse;  ///< which of them each row is
  Value counts;   ///< how many rows equal each distinct one
};

/// Whether one NaN counts as the same as another.
enum class NaNs : uint8_t { equal, distinct };

/// Takes only neighbouring rows of a matrix for the same.
Unique runs_of(Value rows, NaNs nans, const ReadSize& read);

/// Whether `unique_rows` sorts them. It compares every pair of longer ones.
bool can_sort_rows(Value rows);

/// Of the rows of a matrix, in ascending order if `sorted`, and otherwise as they are first met.
Unique unique_rows(Value rows, bool sorted, NaNs nans, const ReadSize& read);

}  // namespace strop::ops
