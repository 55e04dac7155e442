#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace strop {

constexpr int64_t cache_line_bytes = 64;
/// A process's address space. Sizes are kept below it, so that sums of them cannot overflow.
constexpr int64_t addressable_bytes = int64_t{1} << 47;

/// Zeroed pages straight from the system; huge ones for a large block, so that streaming it rarely
/// misses the TLB.
class Pages {
 public:
  Pages() = default;
  explicit Pages(int64_t bytes);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

  /// Gives all but the first `bytes` back to the system.
  void shrink(int64_t bytes);

 private:
  void* mapping_ = nullptr;
  size_t mapped_ = 0;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

/// Gives back the memory of the whole pages in a part of some Pages. They then read as zeros.
void release_pages_within(std::span<std::byte> part);

}  // namespace strop
