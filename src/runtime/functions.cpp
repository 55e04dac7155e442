#include "runtime/functions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/special.h"
#include "runtime/vector_maths.h"

namespace strop {
namespace {

template <double (*Unary)(double)>
constexpr Function unary(std::string_view name) {
  return {name, 1,
          [](double* x, const double* /*y*/, int64_t count) { std::transform(x, x + count, x, Unary); }};
}

template <double (*Binary)(double, double)>
constexpr Function binary(std::string_view name) {
  return {name, 2,
          [](double* x, const double* y, int64_t count) { std::transform(x, x + count, y, x, Binary); }};
}

/// A string as a template's argument.
template <size_t size>
struct Name {
  constexpr Name(const char (&text)[size]) {
    std::copy_n(text, size, letters.begin());
  }  // NOLINT(*-c-arrays)
  std::array<char, size> letters{};
};

template <Function (*describe)(std::string_view), Name name, class Real>
void on_vectors(Real* x, const Real* y, int64_t count) {
  constexpr Function scalar = describe(name.letters.data());
  static const VectorFunction<Real> vector(scalar.name, scalar.arity);
  if (vector.exists()) return vector(x, y, count);
  for (int64_t i = 0; i < count; ++i) {
    double own = x[i];
    const double other = scalar.arity == 2 ? y[i] : 0;
    scalar.apply(&own, &other, 1);
    x[i] = static_cast<Real>(own);
  }
}

/// One of the C library's, on vectors if that has it so.
template <Function (*describe)(std::string_view), Name name>
constexpr Function vectorised() {
  Function function = describe(name.letters.data());
  function.apply = on_vectors<describe, name, double>;
  // In float32, log10 would miss the powers of ten.
  if (function.name != "log10") function.apply_to_floats = on_vectors<describe, name, float>;
  return function;
}

template <double (*Family)(int, double), int Order>
double of_order(double x) {
  return Family(Order, x);
}

template <auto Family, int... Parameters>
double of_kind(double x, double degree) {
  return Family(x, degree, Parameters...);
}

using namespace special;

constexpr std::array table{
    vectorised<unary<std::exp>, "exp">(),
    vectorised<unary<std::exp2>, "exp2">(),
    vectorised<unary<std::expm1>, "expm1">(),
    vectorised<unary<std::log>, "log">(),
    vectorised<unary<std::log2>, "log2">(),
    vectorised<unary<std::log10>, "log10">(),
    vectorised<unary<std::log1p>, "log1p">(),
    vectorised<unary<std::sin>, "sin">(),
    vectorised<unary<std::cos>, "cos">(),
    vectorised<unary<std::tan>, "tan">(),
    vectorised<unary<std::asin>, "asin">(),
    vectorised<unary<std::acos>, "acos">(),
    vectorised<unary<std::atan>, "atan">(),
    vectorised<unary<std::sinh>, "sinh">(),
    vectorised<unary<std::cosh>, "cosh">(),
    vectorised<unary<std::tanh>, "tanh">(),
    vectorised<unary<std::asinh>, "asinh">(),
    vectorised<unary<std::acosh>, "acosh">(),
    vectorised<unary<std::atanh>, "atanh">(),
    vectorised<unary<std::erf>, "erf">(),
    vectorised<unary<std::erfc>, "erfc">(),
    unary<inverse_erf>("erfinv"),
    unary<log_gamma>("lgamma"),
    unary<digamma>("digamma"),
    unary<normal_quantile>("ndtri"),
    unary<scaled_erfc>("erfcx"),
    unary<of_order<bessel_i, 0>>("i0"),
    unary<of_order<bessel_i, 1>>("i1"),
    unary<of_order<bessel_k, 0>>("k0"),
    unary<of_order<bessel_k, 1>>("k1"),
    unary<of_order<scaled_bessel_i, 0>>("i0e"),
    unary<of_order<scaled_bessel_i, 1>>("i1e"),
    unary<of_order<scaled_bessel_k, 0>>("k0e"),
    unary<of_order<scaled_bessel_k, 1>>("k1e"),
    binary<polygamma>("polygamma"),
    binary<zeta>("zeta"),
    binary<of_kind<chebyshev, 1, 0>>("chebyshev_polynomial_t"),
    binary<of_kind<chebyshev, 2, 0>>("chebyshev_polynomial_u"),
    binary<of_kind<chebyshev, 2, -1>>("chebyshev_polynomial_v"),
    binary<of_kind<chebyshev, 2, 1>>("chebyshev_polynomial_w"),
    binary<of_kind<hermite, 2>>("hermite_polynomial_h"),
    binary<of_kind<hermite, 1>>("hermite_polynomial_he"),
    binary<laguerre>("laguerre_polynomial_l"),
    binary<legendre>("legendre_polynomial_p"),
    binary<lower_gamma>("igamma"),
    binary<upper_gamma>("igammac"),
    unary<j0>("bessel_j0"),
    unary<j1>("bessel_j1"),
    unary<y0>("bessel_y0"),
    unary<y1>("bessel_y1"),
    vectorised<binary<std::pow>, "pow">(),
    binary<std::fmod>("fmod"),
    vectorised<binary<std::atan2>, "atan2">(),
    vectorised<binary<std::hypot>, "hypot">(),
    binary<log_add_exp>("logaddexp"),
    unary<trigamma>("trigamma"),
};

}  // namespace

std::span<const Function> functions() { return table; }

const Function* function_named(std::string_view name) {
  const auto* found = std::ranges::find(table, name, &Function::name);
  return found == table.end() ? nullptr : found;
}

}  // namespace strop
