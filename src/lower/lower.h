#pragma once

#include "base/target.h"
#include "kernel/kernel.h"
#include "lower/loop_ir.h"

namespace strop {

struct LoweredKernel {
  LoopFunction function;  ///< runs one task
  Sym tasks;
  Sym scratch_bytes;
};

LoweredKernel lower(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target);

}  // namespace strop
