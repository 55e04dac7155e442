#include "runtime/vector_maths.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <tuple>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "base/host.h"
#include "base/numbers.h"

namespace strop {
namespace {

// These take a multiple of their lanes. A function of one vector ignores the second register.

void by_two(void* address, double* x, const double* y, int64_t count) {
  using Two [[gnu::vector_size(16), gnu::aligned(8), gnu::may_alias]] = double;
  for (int64_t i = 0; i < count / 2; ++i) {
    Two& own = reinterpret_cast<Two*>(x)[i];
    own = reinterpret_cast<Two (*)(Two, Two)>(address)(own, reinterpret_cast<const Two*>(y)[i]);
  }
}

#ifdef __x86_64__
[[gnu::target("avx2")]] void by_four(void* address, double* x, const double* y, int64_t count) {
  const auto function = reinterpret_cast<__m256d (*)(__m256d, __m256d)>(address);
  for (int64_t i = 0; i < count; i += 4)
    _mm256_storeu_pd(x + i, function(_mm256_loadu_pd(x + i), _mm256_loadu_pd(y + i)));
}

[[gnu::target("avx512f")]] void by_eight(void* address, double* x, const double* y, int64_t count) {
  const auto function = reinterpret_cast<__m512d (*)(__m512d, __m512d)>(address);
  for (int64_t i = 0; i < count; i += 8)
    _mm512_storeu_pd(x + i, function(_mm512_loadu_pd(x + i), _mm512_loadu_pd(y + i)));
}
#endif

constexpr int64_t most_lanes = 8;

}  // namespace

void VectorFunction::operator()(double* x, const double* y, int64_t count) const {
  if (!is_binary_) y = x;
  const int64_t whole = count & -lanes_;
  apply_(address_, x, y, whole);
  for (int64_t i = whole; i < count; ++i) {
    std::array<double, most_lanes> a{};
    std::array<double, most_lanes> b{};
    a.fill(x[i]);
    b.fill(y[i]);
    apply_(address_, a.data(), b.data(), lanes_);
    x[i] = a[0];
  }
}

VectorFunction::VectorFunction(std::string_view name, int arity) : is_binary_(arity == 2), apply_(by_two) {
  static void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  char isa = 'n';  // as the vector function ABI spells it
#ifdef __x86_64__
  isa = 'b';
  if (contains(host_features(), "avx2")) std::tie(isa, lanes_, apply_) = std::tuple('d', 4, &by_four);
  if (contains(host_features(), "avx512"))
    std::tie(isa, lanes_, apply_) = std::tuple('e', most_lanes, &by_eight);
#endif
  if (library != nullptr)
    address_ =
        dlsym(library, fmt::format("_ZGV{}N{}{}_{}", isa, lanes_, std::string(arity, 'v'), name).c_str());
}

}  // namespace strop
