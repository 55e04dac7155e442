#include "runtime/vector_maths.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <tuple>

#include "base/host.h"
#include "base/numbers.h"
#include "runtime/vector_call.h"

// Unlike SLEEF, libmvec adds no dependency to an artifact's runtime. It has all the functions from glibc 2.35
// on.

namespace strop {
namespace {

constexpr int64_t widest_vector = 64;

}  // namespace

template <class Real>
VectorFunction<Real>::VectorFunction(std::string_view name, int arity)
    : is_binary_(arity == 2), apply_(call_on_vectors<Vector128>) {
  static void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  char isa = 'n';  // as the vector function ABI spells it
#ifdef __x86_64__
  isa = 'b';
  if (contains(host_features(), "avx2"))
    std::tie(isa, vector_bytes_, apply_) = std::tuple('d', 32, &call_on_vectors<Vector256>);
  if (contains(host_features(), "avx512"))
    std::tie(isa, vector_bytes_, apply_) = std::tuple('e', 64, &call_on_vectors<Vector512>);
#endif
  const std::string symbol =
      fmt::format("_ZGV{}N{}{}_{}{}", isa, vector_bytes_ / sizeof(Real), std::string(arity, 'v'), name,
                  std::is_same_v<Real, float> ? "f" : "");
  if (library != nullptr) address_ = dlsym(library, symbol.c_str());
}

template <class Real>
void VectorFunction<Real>::operator()(Real* x, const Real* y, int64_t count) const {
  constexpr int64_t size = sizeof(Real);
  if (!is_binary_) y = x;
  const int64_t bytes = count * size & -vector_bytes_;
  apply_(address_, x, y, bytes);
  for (int64_t i = bytes / size; i < count; ++i) {
    std::array<Real, widest_vector / size> a{};
    std::array<Real, widest_vector / size> b{};
    a.fill(x[i]);
    b.fill(y[i]);
    apply_(address_, a.data(), b.data(), vector_bytes_);
    x[i] = a[0];
  }
}

template class VectorFunction<float>;
template class VectorFunction<double>;

}  // namespace strop
