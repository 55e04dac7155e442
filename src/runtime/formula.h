#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace strop {

/// An integer function of a program's symbolic sizes, in postfix order.
struct Formula {
  enum class Code : uint8_t { constant, size, add, multiply, divide, modulo, minimum, maximum };
  struct Item {
    Code code;
    int64_t value = 0;  ///< of a constant; the number of a size

    auto operator<=>(const Item&) const = default;
  };
  std::vector<Item> items;

  bool operator==(const Formula&) const = default;

  /// Division rounds down, and a divisor below 1 counts as 1. Throws an InputError on overflow.
  int64_t evaluate(std::span<const int64_t> sizes) const;

  /// The size's number, if the formula is nothing but that size.
  std::optional<int64_t> as_size() const;
};

}  // namespace strop
