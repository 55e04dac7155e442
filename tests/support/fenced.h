#pragma once

#include "ir/interpret.h"
#include "runtime/plan.h"

namespace strop::test {

/// The number of elements.
int64_t count_of(std::span<const int64_t> shape);

/// Which side of a buffer touches a page that cannot be read, so that a kernel which goes there crashes.
enum class Edge : uint8_t { start, end };

/// Bytes of all ones, which are NaN in every float type.
class FencedBytes {
 public:
  FencedBytes(int64_t bytes, Edge edge);
  std::byte* data() const { return data_; }

 private:
  Pages pages_;
  std::byte* data_ = nullptr;
};

/// A tensor whose axes lie in memory in `order`.
class Fenced {
 public:
  Fenced(DType dtype, std::span<const int64_t> shape, std::vector<int> order, Edge edge = Edge::end);
  Fenced(const Array& array, std::vector<int> order, Edge edge = Edge::end);

  void* data() const { return bytes_.data(); }
  Array contents() const;

 private:
  int64_t place_of(int64_t position) const;

  Array array_;
  std::vector<int> order_;
  FencedBytes bytes_;
};

/// Prepares and runs a plan on this thread, with a fence around every weight, temporary and scratch as well.
std::vector<Array> run_fenced(const Plan& plan, const std::vector<Array>& weights,
                              const std::vector<Array>& inputs, Edge edge);

}  // namespace strop::test
