#pragma once

#include <cstddef>

// The whole interface of libstrop_llvm.so.

extern "C" {

using StropReceive = void (*)(void* receiver, const char* bytes, size_t size);

enum class StropStatus : int { done, rejected, out_of_memory };

/// Compiles LLVM IR text to an ELF object, or to assembly. Hands `receive` the result, or the reason why it
/// was rejected. Safe to call from several threads.
__attribute__((visibility("default"))) StropStatus strop_llvm_compile(const char* text, size_t size,
                                                                      bool assembly, StropReceive receive,
                                                                      void* receiver);
}
