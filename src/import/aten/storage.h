#pragma once

#include "import/aten/expressions.h"
#include "ops/complex.h"
#include "ops/float8.h"

// Two kinds of element are no types of the graph. A complex tensor is two real ones, which lie in memory as a
// last axis. Eight-bit floats are float32 values, which lie there as uint8.

namespace strop::aten {

/// How the elements of a description's tensor are held.
struct Storage {
  explicit Storage(const Json& result);

  bool is_plain() const { return !is_complex && !float8; }
  DType in_memory() const { return float8 ? DType::uint8 : dtype; }
  ops::Complex loaded(ops::Value memory) const;
  ops::Value stored(const ops::Complex& x) const;
  /// A shape or an order of axes in memory, given the tensor's.
  Shape in_memory(Shape shape) const;
  std::vector<int> in_memory(std::vector<int> order) const;

  DType dtype = DType::float32;  ///< of the values, or of their parts
  bool is_complex = false;
  std::optional<ops::Float8> float8;
  bool saturates = false;  ///< as this PyTorch rounds to that
};

}  // namespace strop::aten
