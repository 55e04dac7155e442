#pragma once

#include "kernel/quantized_weights.h"

// A matmul or convolution in block fixed point. The data becomes blocks of int16, and the weights are such
// blocks too, or else quantized already:
//
//   Σ x (code × scale + offset) = x_scale × scale × Σ x16 × code + offset × Σ x, for each block
//
// A block lies within one row, or one pixel's channels, so NaN or infinity reaches no other. If its largest
// value is huge and has small weights, the result is lost in the rounding. So a work item sums a row again in
// floats where the error to expect is a large share of the row's results, or is not finite.

namespace strop {

/// Nothing unless the weights are quantized, or have enough channels and an `int16_block`, as a Node has.
std::optional<FixedPoint> as_fixed_point(const Contraction& sum, int int16_block);

/// Whether each work item converts its own rows, which saves a kernel and their way through memory. That
/// takes a matmul whose work items share few values.
bool converts_own_rows(int64_t taps, int64_t values, int64_t panel_blocks);

class BlockProduct {
 public:
  /// Adds the kernels that pack the weights, and unless a work item converts its `own_rows`, the one that
  /// converts the data.
  BlockProduct(KernelBuilder& builder, Contraction sum, const Blocks* own_rows);

  /// Adds the conversion and the guard to a kernel whose one stage has the rows and column of `integers` at
  /// `point`. A work item has at most `most_rows`.
  void complete(Kernel& kernel, const Substitution& point, const Sym& most_rows) const;

  Contraction integers;

 private:
  KernelBuilder& builder_;
  std::vector<Stage> converting_;
  Contraction floats_;   // the same sum with the data as it is, over the same panels
  Scalar data_scale_;    // by row and block
  Scalar least_result_;  // by column: the least trustworthy result, for a row whose scales have a norm of 1
};

}  // namespace strop
