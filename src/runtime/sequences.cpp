#include "runtime/sequences.h"

#include <cstring>

#include "base/numbers.h"
#include "base/text.h"

namespace strop {
namespace {

/// Calls `copy(in whole, in part, bytes)` for each run of elements, in the whole's order.
template <class Copy>
void for_each_run(const Held& whole, std::span<const Held> parts, int axis, Copy copy) {
  if (whole.bytes() == 0) return;
  const int64_t rows = bytes_of(DType::uint8, std::span(whole.shape).first(axis));
  auto* place = static_cast<std::byte*>(whole.data);
  for (int64_t row = 0; row < rows; ++row) {
    for (const Held& part : parts) {
      const int64_t bytes = part.bytes() / rows;
      if (bytes > 0) copy(place, static_cast<std::byte*>(part.data) + row * bytes, bytes);
      place += bytes;
    }
  }
}

}  // namespace

Held join_tensors(Heap& heap, std::span<const Held> parts, int axis, bool stacks) {
  std::vector<int64_t> shape = parts[0].shape;
  int64_t total = 0;
  for (const Held& part : parts) {
    if (!stacks && axis < length(shape) && part.shape.size() == shape.size()) shape[axis] = part.shape[axis];
    if (part.shape != shape || axis >= length(shape) + (stacks ? 1 : 0))
      fail<InputError>("shapes {} and {} cannot be joined", bracketed(parts[0].shape), bracketed(part.shape));
    total += stacks ? 1 : shape[axis];
  }
  if (stacks) shape.insert(shape.begin() + axis, 0);
  shape[axis] = total;
  Held whole = heap.make(parts[0].dtype, shape);
  for_each_run(whole, parts, axis,
               [](void* to, const void* from, int64_t bytes) { std::memcpy(to, from, bytes); });
  return whole;
}

std::vector<Held> split_tensor(Heap& heap, const Held& whole, int axis, const Held& lengths,
                               bool keeps_axis) {
  const std::span given(lengths.as<int64_t>(), lengths.bytes() / sizeof(int64_t));
  const bool is_list = !lengths.shape.empty();
  std::vector<int64_t> shape = whole.shape;
  std::vector<Held> parts;
  int64_t left = shape[axis];
  bool fits = is_list || given[0] > 0;
  while (fits && (is_list ? parts.size() < given.size() : left > 0)) {
    shape[axis] = is_list ? given[parts.size()] : std::min(given[0], left);
    fits = shape[axis] >= 0 && shape[axis] <= left;
    if (!fits) break;
    parts.push_back(heap.make(whole.dtype, shape));
    left -= shape[axis];
  }
  if (!fits || left != 0) fail<InputError>("{} do not add up to {}", bracketed(given), whole.shape[axis]);
  for_each_run(whole, parts, axis,
               [](const void* from, void* to, int64_t bytes) { std::memcpy(to, from, bytes); });
  for (Held& part : parts) {
    if (!keeps_axis) part.shape.erase(part.shape.begin() + axis);
  }
  return parts;
}

}  // namespace strop
