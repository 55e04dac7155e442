#pragma once

#include "ops/value.h"

// The parts of attention that lie around its two matmuls.

namespace strop::ops {

/// From [batch, time, heads × depth] to [batch, head, time, depth], and back.
Value split_heads(Value x, const Sym& heads);
Value merge_heads(Value x);

/// With each head on axis -3 repeated in turn, so that there are `heads`.
Value repeat_heads(Value x, const Sym& heads);

/// Rotates pairs among the first elements of the last axis by angles whose cosines and sines broadcast
/// against one element of each pair. A pair is two neighbours if `interleaved`, and otherwise one from each
/// half.
Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved);

/// Whether each key is within `before` and `after` places of each query, at [batch, 1, query, key]. A
/// negative bound is none. Query 0 has the place `offset`, which is one int64 or one for each entry of the
/// batch.
Value within_window(Value offset, const Sym& queries, const Sym& keys, int64_t before, int64_t after);

}  // namespace strop::ops
