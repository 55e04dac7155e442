#pragma once

#include "lower/loop_builder.h"

namespace strop {

/// Any pure operation from `neg` on, with its meaning in `ir/arithmetic.h`, on scalars or vectors. Integer
/// division is left to the caller, since it can fault.
///
/// exp, log, erf and tanh are within 8 units in the last place. Results of exp below 2^-126 become zero.
Reg emit_operation(LoopBuilder& builder, Op op, const Regs& operands);

}  // namespace strop
