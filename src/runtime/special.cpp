#include "runtime/special.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>

namespace strop::special {
namespace {

using std::numbers::pi;

/// From here on, the asymptotic series below are exact to float64.
constexpr double asymptotic = 25;
constexpr int asymptotic_terms = 16;

/// B(2k) for k from 1.
constexpr std::array bernoulli{1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};

bool is_whole(double x) { return x == std::trunc(x); }

/// The y ≥ 0 with ln erfc(y) = `wanted`, by Newton's method. That is concave, and the start is above the
/// root.
double inverse_log_erfc(double wanted) {
  constexpr int steps = 8;
  if (!std::isfinite(wanted)) return -wanted;
  double y = std::min(std::sqrt(-wanted), -wanted);
  for (int step = 0; step < steps; ++step) {
    const double reached = y < 1 ? std::log1p(-std::erf(y)) : std::log(scaled_erfc(y)) - y * y;
    y += (reached - wanted) * scaled_erfc(y) / (2 * std::numbers::inv_sqrtpi);
  }
  return y;
}

/// Hankel's series: with `sign` 1 it is √(2x/π) e^x K(x), and with -1 it is √(2πx) e^-x I(x).
double hankel_series(int order, double x, int sign) {
  double term = 1;
  double sum = 1;
  for (int k = 1; k <= asymptotic_terms; ++k)
    sum += term *= sign * (4.0 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
  return sum;
}

/// The smaller tail converges: the lower one as a series, and the upper one as a continued fraction.
double incomplete_gamma(double a, double x, bool upper) {
  constexpr double precision = 1e-16;
  constexpr int most_terms = 10'000'000;  // about 9√a are needed
  if (std::isunordered(a, x) || a < 0 || x < 0 || (a == x && (a == 0 || std::isinf(a)))) return NAN;
  if (a == 0 || std::isinf(x)) return upper ? 0 : 1;
  if (x == 0 || std::isinf(a)) return upper ? 1 : 0;
  const bool is_upper = x > a + 1;
  double sum = is_upper ? 1 / (x + 1 - a) : 1 / a;
  double term = sum;
  double ratio = sum;  // of successive denominators
  for (int n = 1; n < most_terms && std::abs(term) > precision * sum; ++n) {
    const double b = x + 1 - a + 2 * n;
    if (is_upper) ratio = 1 / (b + n * (a - n) * ratio);
    sum += term *= is_upper ? b * ratio - 1 : x / (a + n);
  }
  const double tail = sum * std::exp(a * std::log(x) - x - log_gamma(a));
  return is_upper == upper ? tail : 1 - tail;
}

/// PyTorch converts a degree to int64, which makes NaN and all that does not fit negative.
bool is_degree(double degree) { return degree > -1 && degree < 0x1p63; }

/// p(0) = 1, p(1) = `first`, and p(k + 1) = next(k, p(k), p(k - 1)).
template <class Next>
double by_recurrence(double degree, double first, Next next) {
  if (!is_degree(degree)) return 0;
  if (degree < 1) return 1;
  double before = 1;
  double current = first;
  for (int64_t k = 1; static_cast<double>(k + 1) <= degree && !std::isnan(current); ++k) {
    before = std::exchange(current, next(static_cast<double>(k), current, before));
  }
  return current;
}

}  // namespace

double log_add_exp(double a, double b) {
  if (a == b) return a + std::numbers::ln2;  // equal infinities have no difference
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

double log_gamma(double x) {
  int sign = 0;  // plain lgamma writes it to a global variable
  return lgamma_r(x, &sign);
}

double digamma(double x) {
  if (x == 0) return -1 / x;
  if (x < 0) return is_whole(x) ? NAN : digamma(1 - x) - pi / std::tan(pi * (x - std::trunc(x)));
  if (x < asymptotic) return digamma(x + 1) - 1 / x;
  double sum = std::log(x) - 0.5 / x;
  for (int k = 1; k <= std::ssize(bernoulli); ++k) sum -= bernoulli.at(k - 1) / (2 * k * std::pow(x, 2 * k));
  return sum;
}

double trigamma(double x) {
  return x < 0.5 ? std::pow(pi / std::sin(pi * x), 2) - zeta(2, 1 - x) : zeta(2, x);
}

double polygamma(double order, double x) {
  if (order == 0) return digamma(x);
  if (order == 1) return trigamma(x);
  return (std::fmod(order, 2) == 1 ? 1 : -1) * std::tgamma(order + 1) * zeta(order + 1, x);
}

/// The first terms as they are, and the rest by Euler and Maclaurin's formula.
double zeta(double s, double q) {
  constexpr double lowest = -1e7;  // the terms below zero are summed one by one
  if (s == 1 || (s > 1 && q <= 0 && is_whole(q))) return HUGE_VAL;
  if (std::isunordered(s, q) || s < 1 || q < lowest || (q < 0 && !is_whole(s))) return NAN;
  double sum = 0;
  const auto direct = static_cast<int>(asymptotic + std::max(-q, 0.0));
  for (int k = 0; k < direct; ++k) sum += std::pow(q + k, -s);
  const double x = q + direct;
  double factor = s * std::pow(x, -s - 1) / 2;
  sum += std::pow(x, 1 - s) / (s - 1) + std::pow(x, -s) / 2;
  for (int k = 1; k <= std::ssize(bernoulli) && factor > 0; ++k) {
    sum += bernoulli.at(k - 1) * factor;
    factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * x * x);
  }
  return sum;
}

double lower_gamma(double a, double x) { return incomplete_gamma(a, x, false); }
double upper_gamma(double a, double x) { return incomplete_gamma(a, x, true); }

double inverse_erf(double x) { return std::copysign(inverse_log_erfc(std::log1p(-std::abs(x))), x); }

double normal_quantile(double p) {
  return std::copysign(std::numbers::sqrt2 * inverse_log_erfc(std::log(2 * std::min(p, 1 - p))), p - 0.5);
}

double scaled_erfc(double x) {
  if (!(x >= asymptotic)) return std::exp(x * x) * std::erfc(x);
  double term = 1;
  double sum = 1;
  for (int k = 1; k <= asymptotic_terms; ++k) sum += term *= (1 - 2 * k) / (2 * x * x);
  return sum * std::numbers::inv_sqrtpi / x;
}

double scaled_bessel_i(int order, double x) {
  const double size = std::abs(x);
  const double value = size < asymptotic ? std::cyl_bessel_i(order, size) * std::exp(-size)
                                         : hankel_series(order, size, -1) / std::sqrt(2 * pi * size);
  return order == 0 ? value : std::copysign(value, x);
}

double scaled_bessel_k(int order, double x) {
  // Below this the leading terms are exact to float64. The library throws where 1 / x comes near overflowing.
  constexpr double tiny = 1e-20;
  if (!(x > 0)) return x == 0 ? HUGE_VAL : NAN;
  if (x < tiny) return order == 0 ? std::numbers::ln2 - std::numbers::egamma - std::log(x) : 1 / x;
  return x < asymptotic ? std::cyl_bessel_k(order, x) * std::exp(x)
                        : hankel_series(order, x, 1) * std::sqrt(pi / (2 * x));
}

double bessel_i(int order, double x) { return scaled_bessel_i(order, x) * std::exp(std::abs(x)); }
double bessel_k(int order, double x) { return scaled_bessel_k(order, x) * std::exp(-x); }

/// Within [-1, 1] the recurrence never ends by overflowing, but has a closed form.
double chebyshev(double x, double degree, int slope, int offset) {
  const double first = slope * x + offset;
  const double n = std::trunc(degree);
  if (!is_degree(n) || std::isnan(x) || std::abs(x) > 1 || n <= 1)
    return by_recurrence(n, first, [&](double, double p, double q) { return 2 * x * p - q; });
  if (std::abs(x) == 1) return std::pow(x, n) * (1 + n * (x * first - 1));
  const double angle = std::acos(x);
  return std::cos(n * angle) + (first - x) * std::sin(n * angle) / std::sin(angle);
}

double hermite(double x, double degree, int scale) {
  return by_recurrence(degree, scale * x,
                       [&](double k, double p, double q) { return scale * (x * p - k * q); });
}

double laguerre(double x, double degree) {
  return by_recurrence(degree, 1 - x,
                       [&](double k, double p, double q) { return ((2 * k + 1 - x) * p - k * q) / (k + 1); });
}

double legendre(double x, double degree) {
  return by_recurrence(degree, x,
                       [&](double k, double p, double q) { return ((2 * k + 1) * x * p - k * q) / (k + 1); });
}

}  // namespace strop::special
