#pragma once

#include <cmath>

#include "import/onnx/call.h"

// What the standard's attention operators share with ONNX Runtime's. Tensors are [batch, head, time, depth].

namespace strop::onnx {

/// Scaled by the attribute `scale`, or else by 1 / sqrt(depth).
Value scores_of(const Call& c, Value query, Value key);

/// Limited by the attribute `softcap`, if there is one.
Value capped(const Call& c, Value scores);

inline Value hidden_unless(Value is_seen, Value scores) { return where(is_seen, scores, -HUGE_VAL); }

/// After what input `position` has for earlier times, if it is given.
Value after_past(const Call& c, size_t position, Value now);

/// Rotates x by the rows of both tables at positions[batch, time], or by tables of [batch, time, pair].
Value rotated(Value x, Value cosines, Value sines, std::optional<Value> positions, int64_t width,
              bool interleaved);

}  // namespace strop::onnx
