#include "runtime/weight_store.h"

#include <algorithm>
#include <map>

#include "base/digest.h"
#include "base/fork.h"

namespace strop {
namespace {

class Store {
 public:
  StoredTensor find(const Digest& contents) {
    const ForkDelay delay;
    const std::lock_guard lock(mutex_);
    const auto found = tensors_.find(contents);
    return found != tensors_.end() ? found->second.lock() : nullptr;
  }

  void add(const Digest& contents, const StoredTensor& tensor) {
    const ForkDelay delay;
    const std::lock_guard lock(mutex_);
    tensors_[contents] = tensor;
    if (tensors_.size() < 2 * swept_size_) return;
    std::erase_if(tensors_, [](const auto& entry) { return entry.second.expired(); });
    swept_size_ = tensors_.size();
  }

 private:
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<const std::byte>> tensors_;
  size_t swept_size_ = 0;  // when the entries of freed tensors were last removed
};

}  // namespace

std::span<std::byte> WeightArena::allocate(int64_t bytes) {
  return {pages_->data() + std::exchange(used_, used_ + bytes), static_cast<size_t>(bytes)};
}

StoredTensor WeightArena::store(std::span<std::byte> tensor) {
  static auto* const all = new Store;
  const Digest contents = digest_of({reinterpret_cast<const char*>(tensor.data()), tensor.size()});
  if (StoredTensor earlier = all->find(contents)) {
    discard(tensor);
    return earlier;
  }
  // The store's weak pointer keeps the deleter, which therefore lets go of the pages itself.
  StoredTensor own(tensor.data(), [pages = pages_, tensor](const std::byte*) mutable {
    if (pages.use_count() > 1) release_pages_within(tensor);
    pages = nullptr;
  });
  all->add(contents, own);
  return own;
}

/// The next tensor usually takes its place, so a program that has nothing new touches little fresh memory.
void WeightArena::discard(std::span<std::byte> tensor) {
  if (tensor.data() + tensor.size() != pages_->data() + used_) {
    release_pages_within(tensor);
    return;
  }
  std::ranges::fill(tensor, std::byte{0});
  used_ -= std::ssize(tensor);
}

}  // namespace strop
