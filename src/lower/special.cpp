#include "lower/special.h"

#include <cmath>
#include <numbers>

#include "lower/maths.h"

namespace strop {
namespace {

Real of(Op op, Real x) { return {x.builder, emit_operation(*x.builder, op, {x.reg})}; }

/// ln |Γ(x)| of a float32, by Stirling's series for Γ(x + 6) in float64. Below zero, Γ(x) Γ(1 - x) = π / sin
/// πx.
Real log_gamma(Real given) {
  constexpr int shift = 6;
  const auto of_positive = [](Real x) {
    const Real z = x + shift;
    Real rising = x;
    for (int i = 1; i < shift; ++i) rising = rising * (x + i);
    const Real inverse = z.constant(1) / z;
    const Real series = polynomial(inverse * inverse, {1.0 / 156, -691.0 / 360360, 1.0 / 1188, -1.0 / 1680,
                                                       1.0 / 1260, -1.0 / 360, 1.0 / 12});
    return fma(z + -0.5, from_library("log", {z}), fma(series, inverse, z.with(Op::neg))) -
           from_library("log", {rising * std::sqrt(std::numbers::inv_pi / 2)});
  };
  const Real x = given.as(Element::float64);
  const Real reflected = select(x < 0, x.constant(1) - x, x.with(Op::abs));
  const Real usual = of_positive(reflected);
  const Real result = with_rare_lanes(usual, x < 0, x, [&](Real y) {
    const Real sine = from_library("sin", {(y - nearest_whole(y)) * std::numbers::pi}).with(Op::abs);
    return (from_library("log", {sine * std::numbers::inv_pi}) + usual).with(Op::neg);
  });
  const Real exact = select((x + -1.5).with(Op::abs).equals(0.5), x.constant(0), result);
  return select(x.with(Op::abs).equals(HUGE_VAL), x.with(Op::abs), exact).as(Element::float32);
}

/// By the asymptotic series at x + shift, in float64. Below zero, ψ(x) = ψ(1 - x) - π / tan πx.
Real digamma(Real given) {
  const int shift = given.element() == Element::float32 ? 6 : 10;
  const Real x = given.as(Element::float64);
  const Real positive = select(x < 0, x.constant(1) - x, x);
  // Σ 1 / (x + i) is the rising product's derivative over that product.
  Real rising = positive;
  Real derivative = x.constant(1);
  for (int i = 1; i < shift; ++i) {
    derivative = fma(derivative, positive + i, rising);
    rising = rising * (positive + i);
  }
  const Reg is_small = positive < shift;
  const Real z = select(is_small, positive + shift, positive);
  const Real inverse = x.constant(1) / z;
  const Real series = polynomial(
      inverse * inverse, {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12});
  const Real usual = of(Op::log, z) - inverse * fma(series, inverse, x.constant(0.5)) -
                     select(is_small, derivative / rising, x.constant(0));
  const auto reflected = [&](Real y) {
    const Real part = y - nearest_whole(y);
    const Real cotangent = x.constant(std::numbers::pi) / from_library("tan", {part * std::numbers::pi});
    return select(part.equals(0), x.constant(NAN), usual - cotangent);
  };
  return with_rare_lanes(usual, x < 0, x, reflected).as(given.element());
}

/// The same way, with ψ'(x) = (π / sin πx)² - ψ'(1 - x).
Real trigamma(Real given) {
  const int shift = given.element() == Element::float32 ? 6 : 12;
  const Real x = given.as(Element::float64);
  const Real positive = select(x < 0, x.constant(1) - x, x);
  // Σ 1 / (x + i)², as one fraction.
  Real above = x.constant(1);
  Real below = positive * positive;
  for (int i = 1; i < shift; ++i) {
    const Real square = (positive + i) * (positive + i);
    above = fma(above, square, below);
    below = below * square;
  }
  const Reg is_small = positive < shift;
  const Real inverse = x.constant(1) / select(is_small, positive + shift, positive);
  const Real series = polynomial(inverse * inverse,
                                 {7.0 / 6, -691.0 / 2730, 5.0 / 66, -1.0 / 30, 1.0 / 42, -1.0 / 30, 1.0 / 6});
  const Real usual = fma(fma(series, inverse, x.constant(0.5)), inverse * inverse, inverse) +
                     select(is_small, above / below, x.constant(0));
  const auto reflected = [&](Real y) {
    const Real root = x.constant(std::numbers::pi) / from_library("sin", {y * std::numbers::pi});
    return root * root - usual;
  };
  return with_rare_lanes(usual, x < 0, x, reflected).as(given.element());
}

/// erfinv(x) / x is smooth in w = -ln(1 - x²), and beyond 5 in its root. The two fits are good for float32,
/// and one step of Halley's method makes them so for float64.
Real inverse_erf(Real x) {
  const Real size = x.with(Op::abs);
  const Real rest = x.constant(1) - size;
  const Real w = of(Op::log, rest * (size + 1)).with(Op::neg);
  const Real middle =
      polynomial(w + -2.5, {-8.9414141e-09, 2.32648001e-08, 4.68266974e-07, -3.46309307e-06, -4.97306967e-06,
                            0.000218345887, -0.00125272523, -0.00417738847, 0.246640278, 1.50140936});
  const auto tail = [](Real large) {
    return polynomial(
        large.with(Op::sqrt) + -4,
        {1.00804237e-06, -2.54087321e-06, -1.0433566e-05, 4.13270953e-05, -3.72393347e-05, 1.47013343e-05,
         -0.000106202073, 0.000354933034, -0.000876603833, 0.0012492776, 1.00949443, 3.83978434});
  };
  Real y = with_rare_lanes(middle, w > 5, w, tail) * size;
  if (x.element() == Element::float64) {
    const Real miss = with_rare_lanes(of(Op::erf, y) - size, size > 0.9, y,
                                      [&](Real large) { return rest - from_library("erfc", {large}); });
    const Real step = miss * of(Op::exp, y * y) * (0.5 / std::numbers::inv_sqrtpi);
    y = y - step * (x.constant(1) - y * step);
  }
  return with_sign_of(x, select(size.equals(1), x.constant(HUGE_VAL), y).with(Op::abs));
}

Real log_add_exp(Real a, Real b) {
  const Real larger{a.builder, emit_operation(*a.builder, Op::max, {a.reg, b.reg})};
  const Real gap =
      select(a.with(Op::equal, b).reg, a.constant(0), (a - b).with(Op::abs));  // of two infinities too
  return larger + from_library("log1p", {of(Op::exp, gap.with(Op::neg))});
}

}  // namespace

std::optional<Real> special_function(std::string_view name, const std::vector<Real>& arguments) {
  const Real x = arguments[0];
  if (name == "lgamma" && x.element() == Element::float32) return log_gamma(x);
  if (name == "digamma") return digamma(x);
  if (name == "trigamma") return trigamma(x);
  if (name == "erfinv") return inverse_erf(x);
  if (name == "logaddexp") return log_add_exp(x, arguments[1]);
  return std::nullopt;
}

}  // namespace strop
