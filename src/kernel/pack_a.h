#pragma once

#include "kernel/builder.h"

namespace strop {

/// A weight gradient sums over pixels or tokens, which lie far apart in its A operand, and would test
/// for padding at every step. Where that is so, this adds a kernel that copies the factor into rows that run
/// along the sum, with their padding, and returns what to load in its place. Taps share the copy of their
/// pixels.
Scalar packed_a(KernelBuilder& builder, const Contraction& sum);

/// The distinct elements of an A operand, with their padding: the axes of a copy, its element in terms of
/// them, and where the sum finds each of them. Taps share their pixels.
struct Copy {
  std::vector<Var> axes;
  Scalar element;
  std::vector<Sym> indices;
};

/// Without the last axis of the depth, which the element still uses.
Copy pixels_of(KernelBuilder& builder, Contraction sum);

/// With few columns, an element is used too seldom to pay for its copy.
bool pays_for_copy(int64_t columns, const Target& target);

}  // namespace strop
