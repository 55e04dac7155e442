#pragma once

#include <memory>
#include <span>

#include "runtime/memory.h"

// The process keeps each packed weight once, whichever programs made it. A tensor is found by its contents,
// so equal ones are shared across graphs, variants, branches and models, and nothing can make a key stale.

namespace strop {

/// Bytes that never change. They are freed with their last user.
using StoredTensor = std::shared_ptr<const std::byte>;

/// Memory for the tensors of one program, which lie one after another so that huge pages can hold them.
class WeightArena {
 public:
  /// Only what is stored and new will take memory.
  explicit WeightArena(int64_t most_bytes) : pages_(std::make_shared<Pages>(most_bytes)) {}
  WeightArena(const WeightArena&) = delete;
  WeightArena& operator=(const WeightArena&) = delete;
  ~WeightArena() { pages_->shrink(used_); }

  /// Zeroed. `bytes` are whole cache lines.
  std::span<std::byte> allocate(int64_t bytes);

  /// Takes back a tensor that has been written, and gives the store's own, which may be an earlier one.
  StoredTensor store(std::span<std::byte> tensor);

  /// Takes back one that is not needed.
  void discard(std::span<std::byte> tensor);

 private:
  std::shared_ptr<Pages> pages_;
  int64_t used_ = 0;
};

}  // namespace strop
