#include "runtime/held.h"

#include <bit>
#include <cstdlib>

#include "base/numbers.h"

namespace strop {
namespace {

/// Beyond this, a Heap keeps the blocks itself.
constexpr int64_t largest_for_malloc = 64 << 10;

/// Whole cache lines, and at least one.
int64_t room_for(DType dtype, std::span<const int64_t> shape) {
  return round_up(std::max<int64_t>(bytes_of(dtype, shape), 1), cache_line_bytes);
}

}  // namespace

Held make_held(DType dtype, std::span<const int64_t> shape) {
  const int64_t bytes = room_for(dtype, shape);
  Held tensor{nullptr, nullptr, dtype, {shape.begin(), shape.end()}};
  tensor.data = std::aligned_alloc(cache_line_bytes, bytes);
  require<OutOfMemory>(tensor.data != nullptr, "out of memory: cannot allocate {} bytes", bytes);
  tensor.owner.reset(tensor.data, std::free);
  return tensor;
}

Held Heap::make(DType dtype, std::span<const int64_t> shape) {
  const int64_t bytes = room_for(dtype, shape);
  if (bytes <= largest_for_malloc) return make_held(dtype, shape);
  Held tensor{nullptr, nullptr, dtype, {shape.begin(), shape.end()}};
  const auto size = std::bit_ceil<uint64_t>(bytes);
  std::vector<Pages>& spare = free_.at(std::countr_zero(size));
  if (spare.empty()) spare.emplace_back(size);
  tensor.data = spare.back().data();
  auto pages = std::make_shared<Pages>(std::move(spare.back()));
  spare.pop_back();
  tensor.owner.reset(tensor.data, [&spare, pages](void*) { spare.push_back(std::move(*pages)); });
  return tensor;
}

}  // namespace strop
