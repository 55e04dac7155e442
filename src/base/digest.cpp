#include "base/digest.h"

#include <fmt/core.h>

#include <array>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace strop {
namespace {

Digest hash(const void* data, size_t size) {
  const XXH128_hash_t result = XXH3_128bits(data, size);
  return {result.low64, result.high64};
}

}  // namespace

Digest Digest::then(const Digest& next) const {
  const std::array words{low, high, next.low, next.high};
  return hash(words.data(), sizeof(words));
}

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Digest digest_of(std::string_view bytes) { return hash(bytes.data(), bytes.size()); }

Digest digest_of_parts(std::span<const std::string_view> parts) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (const std::string_view part : parts) XXH3_128bits_update(&state, part.data(), part.size());
  const XXH128_hash_t result = XXH3_128bits_digest(&state);
  return {result.low64, result.high64};
}

Digest digest_of(std::initializer_list<int64_t> words) {
  return hash(words.begin(), words.size() * sizeof(int64_t));
}

}  // namespace strop
