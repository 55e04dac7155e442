#pragma once

#include <string>
#include <string_view>

// LLVM IR text to machine code. The first call loads libstrop_llvm.so from beside this code.

namespace strop {

/// Names the generator of machine code, as part of a cache key.
constexpr std::string_view backend_version = "llvm-19/2";

/// An installation that only runs models has none.
bool has_code_generator();

/// An ELF object for `LoadedCode`, or the same as text for people.
std::string object_code(const std::string& llvm_text);
std::string assembly(const std::string& llvm_text);

/// Gives back the pages of LLVM's own code, and the heap that it has freed. It still works afterwards.
void release_code_generator();

}  // namespace strop
