#pragma once

#include "lower/loop_builder.h"

// In a register, a value has its widened type, and is one that its own type can hold exactly.

namespace strop {

Element element_of(DType dtype);
Element stored_as(DType dtype);

/// With the meaning of `convert` in `ir/arithmetic.h`.
Reg emit_cast(LoopBuilder& builder, Reg x, DType from, DType to);

Reg from_stored(LoopBuilder& builder, Reg stored, DType dtype);
Reg to_stored(LoopBuilder& builder, Reg x, DType dtype);

}  // namespace strop
