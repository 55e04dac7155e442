#pragma once

#include "kernel/int16_blocks.h"
#include "kernel/weight_formula.h"

// Turning each code of a quantized weight into a float takes longer than reading it from memory. So the codes
// stay as they are, and meet the data as short blocks of int16: see `kernel/block_product.h`.

namespace strop {

/// What the cost model needs to know of a sum in block fixed point.
struct FixedPoint {
  Multiplier multiplier;
  PanelCost panels;
  int64_t long_block = 0;  ///< its size, if the weights are floats that are rounded too
};

/// Nothing unless it is a matmul whose weights are codes of at most eight bits, with a scale.
std::optional<FixedPoint> as_quantized(const Contraction& sum);

/// Adds the kernels that pack the weights of such a sum.
BlockWeights in_short_blocks(KernelBuilder& builder, const Contraction& sum);

/// A weight's `value`, for this code.
Scalar with_code(const Scalar& value, const Scalar& code);

}  // namespace strop
