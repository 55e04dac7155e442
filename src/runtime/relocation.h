#pragma once

#include <elf.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/functions.h"

// What loading code needs to know of this architecture.

namespace strop {

/// A function may lie further away than a call can reach, so calls go through a jump to its address.
struct Trampoline {
#ifdef __aarch64__
  static constexpr int machine = EM_AARCH64;
  std::array<uint32_t, 2> jump{0x58000050, 0xD61F0200};  // ldr x16, .+8; br x16
#else
  static constexpr int machine = EM_X86_64;
  std::array<uint8_t, 8> jump{0xFF, 0x25, 2, 0, 0, 0, 0xCC, 0xCC};  // jmp *2(%rip)
#endif
  const void* destination = nullptr;
};

/// Position-independent code changes four bytes for each reference to a constant or a function.
constexpr size_t relocated_bytes = 4;

/// Makes the instruction or word at `place` refer to `destination`, by an ELF relocation type.
void relocate(uint32_t type, std::byte* place, uint64_t destination);

}  // namespace strop
