#pragma once

#include "kernel/kernel.h"

// How a Reduce or Map stage moves through memory. Its loads have offsets for indices.

namespace strop {

/// Lanes up to this far apart are read as whole vectors and then picked out, which is faster than a gather.
constexpr int64_t longest_picked_stride = 4;

/// The axes without those of extent 1.
std::vector<Var> long_axes(std::vector<Var> axes);

/// The reduced axis that vectors should run along, if they should not run along the result.
std::optional<Var> axis_across(const Stage& stage, int lanes);

/// The reduced axis that slides along the last axis but one, if neighbours there read the same elements, as
/// they do in a depthwise convolution or an overlapping pool.
std::optional<Var> sliding_tap(const Stage& stage);

/// Whether a group's stage, whose loads have logical indices, reduces a window that moves with its result.
bool is_window(const Stage& stage);

/// The axis along which a Map reads, if it does little but transpose that with its last axis.
std::optional<Var> transposed_axis(const Stage& stage, int lanes);

/// The most elements that a Map interleaves in registers.
constexpr int longest_interleaved_axis = 8;

/// Whether a Map's last axis is so short that vectors should run along the one before it, and be interleaved
/// as they are stored: the parts of complex numbers, the colours of a pixel, or the phases of an upsampling.
bool interleaves(const Stage& stage, int lanes);

/// The number of terms that count, if the stage's term is `select(r < number, x, identity)`. It is data, and
/// does not depend on r. Each result then combines a segment, and its loop ends there.
Scalar segment_length(const Stage& stage);

}  // namespace strop
