#pragma once

#include <cctype>
#include <charconv>
#include <string>
#include <string_view>

#include "base/error.h"

namespace strop {

/// The words, numbers and punctuation of one line of a graph's text form.
class Scanner {
 public:
  explicit Scanner(std::string_view line) : rest_(line) {}

  /// The next character, or 0 at the end of the line or at a comment.
  char peek() {
    while (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_.front())) != 0)
      rest_.remove_prefix(1);
    return rest_.empty() || rest_.front() == '#' ? '\0' : rest_.front();
  }

  bool accept(std::string_view token) {
    if (peek() == '\0' || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) complain(fmt::format("'{}'", token));
  }

  std::string_view word() {
    peek();
    const std::string_view found =
        rest_.substr(0, rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz_0123456789"));
    if (found.empty()) complain("a word");
    rest_.remove_prefix(found.size());
    return found;
  }

  template <class Type>
  Type number() {
    peek();
    Type value{};
    const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (problem != std::errc()) complain("a number");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  /// The inverse of `in_quotes`.
  std::string quoted() {
    expect("\"");
    std::string text;
    while (!rest_.empty() && rest_.front() != '"') {
      int code = static_cast<unsigned char>(rest_.front());
      const bool escaped = rest_.size() >= 4 && rest_.starts_with("\\x");
      if (escaped && std::from_chars(&rest_[2], &rest_[2] + 2, code, 16).ec != std::errc()) complain("\\xNN");
      text += static_cast<char>(code);
      rest_.remove_prefix(escaped ? 4 : 1);
    }
    expect("\"");
    return text;
  }

  /// Calls `item` for each of a comma-separated list between the two `brackets`.
  template <class Item>
  void list(std::string_view brackets, Item item) {
    expect(brackets.substr(0, 1));
    if (accept(brackets.substr(1))) return;
    item();
    while (accept(",")) item();
    expect(brackets.substr(1));
  }

  [[noreturn]] void complain(std::string_view expected) const {
    fail("expected {} at '{}'", expected, rest_.substr(0, 24));
  }

 private:
  std::string_view rest_;
};

}  // namespace strop
