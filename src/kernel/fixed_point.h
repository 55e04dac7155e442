#pragma once

#include "kernel/builder.h"
#include "kernel/weight_formula.h"

// Floats times quantized weights, as integers. Turning each code into a float takes longer than reading it
// from memory, so the data goes the other way: each block of a row becomes int16 with a scale of its own.
//
//   Σ x (code × scale + offset) = x_scale × scale × Σ x16 × code + offset × Σ x, for each block
//
// That rounds each value by at most 2^-16 of its block's largest.

namespace strop {

/// What the cost model needs to know of such a sum.
struct FixedPoint {
  Multiplier multiplier;
  PanelCost panels;
};

/// Nothing unless it is a matmul whose weights are such codes of at most eight bits, with a scale.
std::optional<FixedPoint> as_fixed_point(const Contraction& sum);

/// Adds the kernels that pack the weights and convert the data, and returns the sum over what they make.
Contraction in_fixed_point(KernelBuilder& builder, const Contraction& sum);

}  // namespace strop
