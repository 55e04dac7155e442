#pragma once

#include <string>
#include <string_view>

namespace strop {

/// Each item as `show` prints it, with `separator` between them.
template <class Items, class Show>
std::string join(const Items& items, Show show, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += show(item);
    first = false;
  }
  return text;
}

/// Strings, with `separator` between them.
template <class Items>
std::string joined(const Items& items, std::string_view separator = ", ") {
  return join(items, [](const auto& item) { return std::string(item); }, separator);
}

/// "[1, 3, 224]", for anything with a `to_string`.
template <class Items>
std::string bracketed(const Items& items) {
  using std::to_string;
  return "[" + join(items, [](const auto& item) { return to_string(item); }) + "]";
}

/// In double quotes, with quotes, backslashes and control characters written as \xNN.
std::string in_quotes(std::string_view name);

}  // namespace strop
