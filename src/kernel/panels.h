#pragma once

#include "kernel/builder.h"

namespace strop {

/// Adds the kernels that pack the B operand, and returns the same sum over their panels.
Contraction with_panels(KernelBuilder& builder, Contraction sum);

/// Packs a part of the weights once for each block of steps in which it stays the same, and returns what to
/// compute in its place.
Scalar pack_by_blocks(KernelBuilder& builder, Contraction sum, const Scalar& part);

/// Packs the low four bits of eight `codes` into each word along `word`, and returns the load of one.
Scalar pack_nibbles(KernelBuilder& builder, Contraction sum, const Var& word,
                    const std::vector<Scalar>& codes);

}  // namespace strop
