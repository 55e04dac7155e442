#include "base/escaping.h"

#include <fmt/core.h>

#include <array>
#include <bit>

namespace strop {
namespace {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  ///< 0 if they are not UTF-8
};

Character first_of(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = lead & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = (code << 6) | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> least{0, 0, 0x80, 0x800, 0x10000};  // a smaller code has a shorter form
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < least.at(bytes) || code > 0x10FFFF || is_surrogate ? Character{} : Character{code, bytes};
}

bool is_control(char32_t code) {
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7F && code <= 0x9F) || reorders;
}

std::string escaped(std::string_view bytes, bool (*is_unwanted)(char32_t)) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Character first = first_of(bytes);
    const bool is_kept = first.bytes > 0 && !is_unwanted(first.code);
    if (is_kept) {
      text += bytes.substr(0, first.bytes);
    } else {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    }
    bytes.remove_prefix(is_kept ? first.bytes : 1);
  }
  return text;
}

}  // namespace

std::string as_utf8(std::string_view bytes) {
  return escaped(bytes, [](char32_t) { return false; });
}

std::string for_terminal(std::string_view bytes) { return escaped(bytes, is_control); }

}  // namespace strop
