#pragma once

#include "lower/loop_builder.h"

// In a register, a value has its widened type, and is one that its own type can hold exactly.

namespace strop {

/// What holds a value of this type in a register.
Element element_of(DType dtype);
/// What holds its bits in memory.
Element stored_as(DType dtype);

/// With the meaning of `convert` in `ir/arithmetic.h`.
Reg emit_cast(LoopBuilder& builder, Reg x, DType from, DType to);

/// From the bits that were loaded to the value in a register, and back.
Reg from_stored(LoopBuilder& builder, Reg stored, DType dtype);
Reg to_stored(LoopBuilder& builder, Reg x, DType dtype);

}  // namespace strop
