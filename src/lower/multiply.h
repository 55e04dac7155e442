#pragma once

#include "base/target.h"
#include "kernel/multiplier.h"
#include "lower/loop_builder.h"

namespace strop {

/// `sum` after one use of the multiplier.
Reg emit_multiply_add(LoopBuilder& builder, const Target& target, const Multiplier& multiplier, Reg left,
                      Reg right, Reg sum);

}  // namespace strop
