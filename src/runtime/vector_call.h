#pragma once

#include <cstdint>

// Calling a function that takes whole vectors in registers. Clang passes them so only if the whole file is
// compiled for that width, whatever the caller's `target` attribute says. So each wide one has a file, which
// must include nothing else: other code could come to share its inline functions.

namespace strop {

using Vector128 [[gnu::vector_size(16)]] = float;
using Vector256 [[gnu::vector_size(32)]] = float;
using Vector512 [[gnu::vector_size(64)]] = float;

/// x[i] = f(x[i], y[i]) on whole vectors, whose type of element makes no difference. A function of one
/// operand ignores the second register.
template <class Vector>
void call_on_vectors(void* address, void* x, const void* y, int64_t bytes) {
  const auto function = reinterpret_cast<Vector (*)(Vector, Vector)>(address);
  for (int64_t at = 0; at < bytes; at += sizeof(Vector)) {
    Vector a;
    Vector b;
    __builtin_memcpy(&a, static_cast<char*>(x) + at, sizeof a);
    __builtin_memcpy(&b, static_cast<const char*>(y) + at, sizeof b);
    a = function(a, b);
    __builtin_memcpy(static_cast<char*>(x) + at, &a, sizeof a);
  }
}

extern template void call_on_vectors<Vector256>(void*, void*, const void*, int64_t);
extern template void call_on_vectors<Vector512>(void*, void*, const void*, int64_t);

}  // namespace strop
