#pragma once

#include "lower/loop_builder.h"

namespace strop {

/// Any pure operation from `bits` on, with its meaning in `ir/arithmetic.h`, on scalars or vectors. Integer
/// division is left to the caller, since it can fault.
///
/// In float32, exp, log, erf, tanh, sin and cos are within 8 units in the last place. Results of exp below
/// 2^-126 become zero.
Reg emit_operation(LoopBuilder& builder, Op op, const Regs& operands);

/// A function of `runtime/functions.h`. The common ones are generated, and the others are called.
Reg emit_call(LoopBuilder& builder, std::string_view function, const Regs& operands);

}  // namespace strop
