#include "runtime/functions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/special.h"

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
    unary<std::exp>("exp"),
    unary<std::exp2>("exp2"),
    unary<std::expm1>("expm1"),
    unary<std::log>("log"),
    unary<std::log2>("log2"),
    unary<std::log10>("log10"),
    unary<std::log1p>("log1p"),
    unary<std::sin>("sin"),
    unary<std::cos>("cos"),
    unary<std::tan>("tan"),
    unary<std::asin>("asin"),
    unary<std::acos>("acos"),
    unary<std::atan>("atan"),
    unary<std::sinh>("sinh"),
    unary<std::cosh>("cosh"),
    unary<std::tanh>("tanh"),
    unary<std::asinh>("asinh"),
    unary<std::acosh>("acosh"),
    unary<std::atanh>("atanh"),
    unary<std::erf>("erf"),
    unary<std::erfc>("erfc"),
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
    binary<std::pow>("pow"),
    binary<std::fmod>("fmod"),
    binary<std::atan2>("atan2"),
    binary<std::hypot>("hypot"),
    binary<log_add_exp>("logaddexp"),
};

}  // namespace

std::span<const Function> functions() { return table; }

const Function* function_named(std::string_view name) {
  const auto* found = std::ranges::find(table, name, &Function::name);
  return found == table.end() ? nullptr : found;
}

}  // namespace strop
