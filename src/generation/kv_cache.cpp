#include "generation/kv_cache.h"

#include <cstring>

#include "base/numbers.h"

namespace strop::generation {

KvCache::KvCache(std::span<const CacheShape> shapes, int64_t rows, int64_t tokens)
    : pages_(ceil_div(tokens, page_tokens)) {
  int64_t bytes = 0;
  for (const auto& [dtype, heads, page_rows, page_columns] : shapes) {
    tensors_.push_back({nullptr, nullptr, dtype, {rows, heads, pages_, page_rows, page_columns}});
    bytes += tensors_.back().bytes();
  }
  memory_ = Pages(bytes);
  std::byte* next = memory_.data();
  for (Held& tensor : tensors_) tensor.data = std::exchange(next, next + tensor.bytes());
}

void KvCache::copy(int64_t row, const KvCache& other, int64_t other_row, int64_t first, int64_t end) {
  if (first >= end) return;
  const int64_t first_page = first / page_tokens;
  const int64_t count = ceil_div(end, page_tokens) - first_page;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const int64_t heads = tensors_[i].shape[1];
    const int64_t page_bytes = bytes_of(tensors_[i].dtype, std::span(tensors_[i].shape).last(2));
    const auto start = [&](const KvCache& cache, int64_t line) {
      return static_cast<std::byte*>(cache.tensors_[i].data) +
             (line * cache.pages_ + first_page) * page_bytes;
    };
    for (int64_t head = 0; head < heads; ++head)
      std::memcpy(start(*this, row * heads + head), start(other, other_row * heads + head),
                  count * page_bytes);
  }
}

}  // namespace strop::generation
