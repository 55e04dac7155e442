#pragma once

#include <cstddef>

// The whole interface of libstrop_llvm.so.

extern "C" {

using StropReceive = void (*)(void* receiver, const char* bytes, size_t size);

/// Compiles LLVM IR text to an ELF object, or to assembly. Hands the result to `receive` and returns true,
/// or hands it the reason and returns false. Safe to call from several threads.
__attribute__((visibility("default"))) bool strop_llvm_compile(const char* text, size_t size, bool assembly,
                                                               StropReceive receive, void* receiver);
}
