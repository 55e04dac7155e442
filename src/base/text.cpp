#include "base/text.h"

#include <fmt/core.h>

#include "base/escaping.h"

namespace strop {

std::string in_quotes(std::string_view name) {
  std::string text = "\"";
  for (const char letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < ' ' || letter == '"' || letter == '\\') {
      text += fmt::format("\\x{:02x}", code);
    } else {
      text += letter;
    }
  }
  return for_terminal(text) + '"';
}

}  // namespace strop
