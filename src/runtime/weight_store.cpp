#include "runtime/weight_store.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "base/digest.h"
#include "base/fork.h"

namespace strop {
namespace {

/// Of its size and of samples that are spread over it. Hashing it all would take about as long as packing it.
Digest sampled_digest(std::span<const std::byte> tensor) {
  constexpr size_t sample_bytes = 256;
  constexpr size_t period = 16 * 1024 + sample_bytes;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.size());
  std::vector<std::string_view> samples;
  for (size_t start = 0; start < bytes.size(); start += period)
    samples.push_back(bytes.substr(start, sample_bytes));
  return digest_of_parts(samples).then(digest_of({std::ssize(tensor)}));
}

class Store {
 public:
  /// Those that are still in use.
  std::vector<StoredTensor> find(const Digest& key) {
    const ForkDelay delay;
    const std::lock_guard lock(mutex_);
    std::vector<StoredTensor> found;
    for (auto [entry, end] = tensors_.equal_range(key); entry != end; ++entry) {
      if (StoredTensor tensor = entry->second.lock()) found.push_back(std::move(tensor));
    }
    return found;
  }

  void add(const Digest& key, const StoredTensor& tensor) {
    const ForkDelay delay;
    const std::lock_guard lock(mutex_);
    tensors_.emplace(key, tensor);
    if (tensors_.size() < 2 * swept_size_) return;
    std::erase_if(tensors_, [](const auto& entry) { return entry.second.expired(); });
    swept_size_ = tensors_.size();
  }

 private:
  std::mutex mutex_;
  std::multimap<Digest, std::weak_ptr<const std::byte>> tensors_;
  size_t swept_size_ = 0;  // when the entries of freed tensors were last removed
};

}  // namespace

std::span<std::byte> WeightArena::allocate(int64_t bytes) {
  return {pages_->data() + std::exchange(used_, used_ + bytes), static_cast<size_t>(bytes)};
}

StoredTensor WeightArena::store(std::span<std::byte> tensor) {
  static auto* const all = new Store;
  const Digest key = sampled_digest(tensor);
  for (const StoredTensor& earlier : all->find(key)) {
    if (!tensor.empty() && std::memcmp(earlier.get(), tensor.data(), tensor.size()) != 0) continue;
    discard(tensor);
    return earlier;
  }
  // The store's weak pointer keeps the deleter, which therefore lets go of the pages itself.
  StoredTensor own(tensor.data(), [pages = pages_, tensor](const std::byte*) mutable {
    if (pages.use_count() > 1) release_pages_within(tensor);
    pages = nullptr;
  });
  all->add(key, own);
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
