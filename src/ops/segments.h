#pragma once

#include "ops/value.h"

namespace strop::ops {

/// Runs of a tensor's first axis, which lie within it and do not overlap. Both are int64 vectors.
struct Segments {
  Value starts;
  Value lengths;
};

/// For each segment and each index of `others`, `term` combined over the segment's positions, of which there
/// are `total` in all. The time is that of the terms which count.
Value reduce_segments(Op combine, const Segments& segments, const Sym& total, const Shape& others,
                      const std::function<Scalar(const Scalar& position, const Index& others)>& term);

}  // namespace strop::ops
