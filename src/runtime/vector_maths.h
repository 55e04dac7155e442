#pragma once

#include <cstdint>
#include <string_view>

// libmvec, the C library's vector maths. It is within 4 units in the last place. Which functions it has
// depends on its version, so they are looked up.

namespace strop {

/// One function of floats or doubles, on the widest vectors of this processor.
template <class Real>
class VectorFunction {
 public:
  VectorFunction(std::string_view name, int arity);

  bool exists() const { return address_ != nullptr; }
  /// x[i] = f(x[i]), or f(x[i], y[i]). A value's result does not depend on its place.
  void operator()(Real* x, const Real* y, int64_t count) const;

 private:
  void* address_ = nullptr;
  bool is_binary_;
  int64_t vector_bytes_ = 16;
  void (*apply_)(void* address, void* x, const void* y, int64_t bytes);
};

}  // namespace strop
