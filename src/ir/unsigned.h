#pragma once

#include "ir/scalar.h"

// No wider type holds a uint64, so whatever depends on its top bit is spelled out in int64.

namespace strop {

/// An int64 that orders as the uint64 does.
Scalar signed_key(const Scalar& x);

/// The operation or cast, spelled out. Both are empty where the int64 with the same bits gives the right
/// result.
Scalar apply_to_uint64(Op op, const std::vector<Scalar>& operands);
Scalar cast_with_uint64(const Scalar& x, DType dtype);

}  // namespace strop
