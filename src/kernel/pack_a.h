#pragma once

#include "kernel/builder.h"

namespace strop {

/// A weight gradient sums over pixels or tokens, which lie far apart in its A operand, and would test
/// for padding at every step. Where that is so, this adds a kernel that copies the factor into rows that run
/// along the sum, with their padding, and returns what to load in its place. Taps share the copy of their
/// pixels.
Scalar packed_a(KernelBuilder& builder, const Contraction& sum);

/// The distinct rows of an A operand along the last axis of its depth, with their padding. Taps share a
/// pixel.
struct Pixels {
  Var pixel;
  Scalar value;  ///< by pixel and that axis
  Sym read;      ///< the pixel that a row of the sum reads at a tap
};

Pixels pixels_of(KernelBuilder& builder, Contraction sum);

/// With few columns, an element is used too seldom to pay for its copy.
bool pays_for_copy(int64_t columns, const Target& target);

}  // namespace strop
