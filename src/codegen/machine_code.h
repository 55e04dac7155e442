#pragma once

#include <string>

// LLVM IR text to machine code. The first call loads libstrop_llvm.so from beside this code.

namespace strop {

/// Names the generator of machine code, as part of a cache key.
constexpr std::string_view backend_version = "llvm-19/1";

std::string object_code(const std::string& llvm_text);
std::string assembly(const std::string& llvm_text);

}  // namespace strop
