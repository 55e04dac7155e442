#pragma once

#include "generation/language_model.h"
#include "runtime/flow_runner.h"

namespace strop::generation {

/// The keys and values of all layers, for some rows of tokens.
class KvCache {
 public:
  KvCache() = default;
  KvCache(std::span<const CacheShape> shapes, int64_t rows, int64_t tokens);

  int64_t capacity() const { return pages_ * page_tokens; }
  const std::vector<Held>& tensors() const { return tensors_; }

  /// Copies the pages that hold the tokens from `first` to before `end`, from a row of `other`.
  void copy(int64_t row, const KvCache& other, int64_t other_row, int64_t first, int64_t end);

 private:
  int64_t pages_ = 0;
  Pages memory_;
  std::vector<Held> tensors_;
};

}  // namespace strop::generation
