#pragma once

#include <string>

#include "base/target.h"
#include "lower/loop_ir.h"

namespace strop {

/// A module of LLVM IR with the function as its one KernelFunction. It needs no IR passes.
std::string llvm_text(const LoopFunction& function, const Target& target);

}  // namespace strop
