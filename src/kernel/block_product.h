#pragma once

#include "kernel/fixed_point.h"

// A matmul or convolution of floats, with both factors as long blocks of int16:
//
//   Σ x w = x_scale × w_scale × Σ x16 × w16, for each block
//
// A block lies within one row, or one pixel's channels. So NaN or infinity reaches no other, and the guard
// sums the rows that meet one again, in floats.

namespace strop {

/// Whether the sum has constant weights and enough channels.
bool suits_block_product(const Contraction& sum);

/// Adds the kernels that pack the weights and convert the data. Nothing if the sum does not suit, or a
/// window's channels are not adjacent.
std::optional<FixedPointSum> as_block_product(KernelBuilder& builder, const Contraction& sum);

}  // namespace strop
