#pragma once

#include <compare>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace strop {

/// A 128-bit hash, wide enough that equal digests stand for equal contents.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const Digest&) const = default;

  /// The digest of this one followed by more content.
  Digest then(const Digest& next) const;
  Digest then(int64_t next) const { return then(Digest{static_cast<uint64_t>(next), 0}); }
  std::string hex() const;
};

Digest digest_of(std::string_view bytes);
Digest digest_of(std::initializer_list<int64_t> words);
/// The digest that the parts would have as one string.
Digest digest_of_parts(std::span<const std::string_view> parts);

}  // namespace strop
