#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

namespace strop {

Pages::Pages(int64_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  constexpr int64_t huge_page = 2 << 20;
  const bool huge = bytes >= huge_page / 2;
  mapped_ = huge ? round_up(bytes, huge_page) + huge_page : bytes;
  void* mapping = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require<OutOfMemory>(mapping != MAP_FAILED, "out of memory: cannot allocate {} bytes", bytes);
  mapping_ = mapping;
  data_ = static_cast<std::byte*>(mapping);
  if (!huge) return;
  data_ += floor_mod(-reinterpret_cast<intptr_t>(mapping), huge_page);
  madvise(data_, round_up(bytes, huge_page), MADV_HUGEPAGE);  // advice: small pages serve if it is refused
}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(mapping_, other.mapping_);
  std::swap(mapped_, other.mapped_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

void Pages::shrink(int64_t bytes) {
  if (mapping_ == nullptr || bytes == 0) return;
  auto* const start = static_cast<std::byte*>(mapping_);
  const size_t kept = round_up(data_ - start + bytes, getpagesize());
  if (kept < mapped_ && munmap(start + kept, mapped_ - kept) == 0) mapped_ = kept;
  size_ = bytes;
}

void release_pages_within(std::span<std::byte> part) {
  const int64_t page = getpagesize();
  const int64_t skipped = floor_mod(-reinterpret_cast<intptr_t>(part.data()), page);
  const int64_t bytes = (std::ssize(part) - skipped) / page * page;
  if (bytes > 0) madvise(part.data() + skipped, bytes, MADV_DONTNEED);
}

Pages::~Pages() {
  if (mapping_ != nullptr) munmap(mapping_, mapped_);
}

}  // namespace strop
