#pragma once

#include "kernel/builder.h"
#include "kernel/weight_formula.h"

// Floats times quantized weights, as integers. Turning each code into a float takes longer than reading it
// from memory, so the data goes the other way: each block of a row becomes int16 with a scale of its own.
//
//   Σ x (code × scale + offset) = x_scale × scale × Σ x16 × code + offset × Σ x, for each block
//
// That rounds each value by at most 2^-16 of its block's largest. If that largest is huge and its weights are
// small, the result is lost in the rounding. So a work item sums a row again in floats where the error to
// expect is more than 2^-10 of the row's results, or is not finite.

namespace strop {

/// What the cost model needs to know of such a sum.
struct FixedPoint {
  Multiplier multiplier;
  PanelCost panels;
  int64_t long_block = 0;  ///< its size, if the weights are floats that are rounded too
};

/// Nothing unless it is a matmul whose weights are such codes of at most eight bits, with a scale.
std::optional<FixedPoint> as_fixed_point(const Contraction& sum);

/// A sum over what the kernels of `in_fixed_point` make.
struct FixedPointSum {
  Contraction integers;
  Contraction floats;  ///< the same sum without rounding, over the same panels
  Scalar data_scale;   ///< by row and block
  /// By column: the least trustworthy result, for a row whose scales have a norm of 1. Without it, all finite
  /// rows are trusted.
  Scalar least_result{};
};

/// Adds the kernels that pack the weights and convert the data.
FixedPointSum in_fixed_point(KernelBuilder& builder, const Contraction& sum);

/// Adds the guard to a kernel whose one stage has that sum's rows and column at `point`. A work item has at
/// most `most_rows`.
void guard_fixed_point(KernelBuilder& builder, const FixedPointSum& sum, const Substitution& point,
                       const Sym& most_rows, Kernel& kernel);

}  // namespace strop
