#pragma once

#include "lower/loop_ir.h"

namespace strop {

/// In innermost loops, `counter × stride` becomes a carried value that grows by the stride. On Intel's cores,
/// shifts and integer products take the ports that multiply-adds need, and an addition can go to any other.
LoopFunction carry_strides(LoopFunction function);

}  // namespace strop
