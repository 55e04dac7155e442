#pragma once

#include "ops/value.h"

// Constant folding: the values of small tensors, where they follow from constants and sizes alone. This is
// how a chain such as Shape, Gather, Concat becomes expressions.

namespace strop::ops {

/// The elements of an integer tensor, row-major.
std::optional<std::vector<Sym>> folded_integers(Value x);

/// The literal that a tensor of one element holds.
std::optional<Scalar> folded_scalar(Value x);

/// The expression, with each load replaced that follows from constants and sizes.
Scalar resolved(const Graph& graph, const Scalar& x);

}  // namespace strop::ops
