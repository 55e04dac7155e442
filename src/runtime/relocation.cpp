#include "runtime/relocation.h"

#include <cstring>

#include "base/error.h"

namespace strop {
namespace {

#ifdef __aarch64__

uint32_t with_field(uint32_t instruction, uint64_t value, int first_bit, int bits) {
  const uint32_t mask = ((1U << bits) - 1) << first_bit;
  return (instruction & ~mask) | (static_cast<uint32_t>(value << first_bit) & mask);
}

/// A constant is reached by `adrp` to its page, and then by an offset in units of the load's size.
uint32_t relocated(uint32_t type, uint32_t word, uint64_t place, uint64_t destination) {
  const auto within_page = [&](int shift) {
    return with_field(word, (destination & 0xFFF) >> shift, 10, 12);
  };
  const uint64_t pages = (destination >> 12) - (place >> 12);
  switch (type) {
    case R_AARCH64_PREL32: return static_cast<uint32_t>(destination - place);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return with_field(word, (destination - place) >> 2, 0, 26);
    case R_AARCH64_ADR_PREL_PG_HI21: return with_field(with_field(word, pages, 29, 2), pages >> 2, 5, 19);
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return within_page(0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return within_page(1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return within_page(2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return within_page(3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return within_page(4);
    default: fail("object code has relocation type {}", type);
  }
}

#else

uint32_t relocated(uint32_t type, uint32_t /*word*/, uint64_t place, uint64_t destination) {
  require(type == R_X86_64_PC32 || type == R_X86_64_PLT32, "object code has relocation type {}", type);
  return static_cast<uint32_t>(destination - place);
}

#endif

}  // namespace

void relocate(uint32_t type, std::byte* place, uint64_t destination) {
  uint32_t word = 0;
  std::memcpy(&word, place, relocated_bytes);
  word = relocated(type, word, reinterpret_cast<uint64_t>(place), destination);
  std::memcpy(place, &word, relocated_bytes);
}

}  // namespace strop
