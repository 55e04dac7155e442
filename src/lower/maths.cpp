#include "lower/maths.h"

#include <cmath>
#include <numbers>

#include "lower/special.h"

// The coefficients are minimax fits for relative error, highest power first. Those in float64 are series.

namespace strop {
namespace {

// ln 2 in two parts: the first has so few bits that its product with an exponent is exact.
constexpr double ln2_high = 0.693359375;
constexpr double ln2_low = -2.1219444005469058277e-4;
constexpr int mantissa_bits = 23;

/// NaN stays NaN.
Real clamped(Real x, double low, double high) {
  const Real capped = select(x > high, x.constant(high), x);
  return select(capped < low, x.constant(low), capped);
}

/// base^x = 2^n × e^r, with n the nearest integer to x log2(base). Taking 2^n as two factors gives denormals
/// and infinity their rounding. At the least x both are zero, so a masked score never underflows, which is
/// slow.
Real exponential(Real given, bool is_binary = false) {
  const bool is_wide = given.element() == Element::float64;
  const int bits = is_wide ? 52 : mantissa_bits;
  const double bias = is_wide ? 1023 : 127;
  const double rounder =
      std::ldexp(1.5, bits) + 2 * bias;  // adding it leaves n and two biases in the low bits
  const double unit = is_binary ? 1 : std::numbers::ln2;
  const Real x = clamped(given, -2 * bias * unit, (bias + 1.4) * unit);
  const Real shifted = is_binary ? x + rounder : fma(x, std::numbers::log2e, x.constant(rounder));
  const Real n = shifted + -rounder;
  const Real r = is_binary ? (x - n) * std::numbers::ln2 : fma(n, -ln2_low, fma(n, -ln2_high, x));
  const Real power =
      is_wide ? polynomial(r, {1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880,
                               1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1})
              : polynomial(r, {0.00138145598, 0.0083687357, 0.0416683899, 0.166665205, 0.499999934, 1, 1});
  LoopBuilder& b = *x.builder;
  if (!is_wide && b.can_scale(power.reg)) return {&b, b.apply(Code::scale, {power.reg, n.reg})};
  const Whole half = bits_of(shifted) >> 1;
  return power * from_bits(half << bits) * from_bits((bits_of(shifted) - half) << bits);
}

struct Split {
  Real exponent;
  Real mantissa;  ///< in [1 / √2, √2)
};

/// A positive x as 2^exponent × mantissa.
Split split(Real x) {
  constexpr int64_t bits_of_root_half = 0x3F3504F3;
  const Reg denormal = x < 0x1p-126;
  const Whole bits = bits_of(select(denormal, x * 0x1p23, x));
  const Whole whole = (bits + -bits_of_root_half) >> mantissa_bits;
  return {Real{x.builder, whole.reg}.as(Element::float32) - select(denormal, x.constant(23), x.constant(0)),
          from_bits(bits - (whole << mantissa_bits))};
}

/// ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)), with x = 2^n × m.
Real logarithm(Real x) {
  const auto [n, m] = split(x);
  const Real s = (m + -1) / (m + 1);
  const Real result =
      fma(n, ln2_high, fma(n, ln2_low, s * polynomial(s * s, {0.298723127, 0.399775216, 0.666667765, 2})));
  const Real not_positive = select(x < 0, x.constant(NAN), x.constant(-HUGE_VAL));
  return select(x <= 0, not_positive, select(x < HUGE_VAL, result, x));
}

/// x P(x²) / Q(x²) within ±limit, and exactly ±1 beyond.
Real saturating(Real x, double limit, std::initializer_list<double> above,
                std::initializer_list<double> below) {
  const Real square = x * x;
  const Real ratio = x * polynomial(square, above) / polynomial(square, below);
  return select(x > limit, x.constant(1), select(x < -limit, x.constant(-1), clamped(ratio, -1, 1)));
}

Real error_function(Real x) {
  return saturating(x, 3.92,
                    {2.05008669e-06, 0.000284883438, 0.0037656384, 0.0527487902, 0.190406935, 1.12837915},
                    {3.80917462e-05, 0.00116254114, 0.0149692594, 0.11410931, 0.502076494, 1});
}

Real hyperbolic_tangent(Real x) {
  return saturating(x, 9.02, {1.33191113e-08, 2.05835127e-05, 0.0034940366, 0.133797197, 0.999999979},
                    {7.76203643e-07, 0.000328309608, 0.0258710811, 0.467130349, 1});
}

/// sin x, or with `cosine` sin(x + π/2): ±sin r, where r is what is left after a whole number of half turns.
/// That subtraction is exact enough up to `largest`, if it rounds no product. The library takes the rest.
Real sine(Real x, bool cosine) {
  constexpr double largest = 0x1p20;
  constexpr double rounder = 0x1.8p23;
  constexpr std::array parts_of_pi{0x1.921FB6p1, -0x1.777A5Cp-24, -0x1.EE59DAp-49};
  LoopBuilder& b = *x.builder;
  const Real size = x.with(Op::abs);
  const Real shifted = cosine ? fma(size, std::numbers::inv_pi, x.constant(0.5)) + rounder
                              : fma(size, std::numbers::inv_pi, x.constant(rounder));
  const Real turns = cosine ? shifted + -rounder + -0.5 : shifted + -rounder;
  const Element exact = b.has_fma() ? Element::float32 : Element::float64;
  Real left = size.as(exact);
  for (const double part : parts_of_pi) left = fma(turns.as(exact), -part, left);
  const Real r = left.as(Element::float32);
  const Real series =
      fma(r * (r * r), polynomial(r * r, {2.60562304e-06, -0.000198095355, 0.00833306539, -0.166666595}), r);
  const Whole odd = bits_of(shifted) << 31;
  const Real result = from_bits(bits_of(series) ^ (cosine ? odd : odd ^ (bits_of(x) & INT32_MIN)));

  return with_rare_lanes(result, size > largest, x,
                         [&](Real large) { return from_library(cosine ? "cos" : "sin", {large}); });
}

/// The angle of (x, y), from that of the point which mirrors it into the first eighth of a turn.
Real angle(Real y, Real x) {
  const Real high = y.with(Op::abs);
  const Real wide = x.with(Op::abs);
  const Reg is_steep = wide.with(Op::less, high).reg;
  const Real ratio = select(is_steep, wide, high) / select(is_steep, high, wide);
  // The ratio of two zeros, or of two infinities, is no number.
  const Real a =
      select(high.with(Op::equal, wide).reg, select(high > 0, x.constant(1), x.constant(0)), ratio);
  const Real eighth = fma(a * (a * a),
                          polynomial(a * a, {0.00292068769, -0.0163679108, 0.0432118343, -0.0755221217,
                                             0.106660037, -0.142110551, 0.199937728, -0.333331527}),
                          a);
  const Real quarter = select(is_steep, x.constant(std::numbers::pi / 2) - eighth, eighth);
  return with_sign_of(y, select(bits_of(x) < 0, x.constant(std::numbers::pi) - quarter, quarter));
}

/// C's fmod. With one rounding, what is left after the nearest whole number of divisors is exact.
Real left_over(Real a, Real b) {
  const Real dividend = a.with(Op::abs);
  const Real divisor = b.with(Op::abs);
  const Real quotient = dividend / divisor;
  const Real rest = fma(nearest_whole(quotient).with(Op::neg), divisor, dividend);
  const Real usual = with_sign_of(a, select(rest < 0, rest + divisor, rest).with(Op::abs));
  const double most = a.element() == Element::float32 ? 0x1p22 : 0x1p51;
  const Real size = select(divisor < HUGE_VAL, quotient, divisor);
  return with_rare_lanes(usual, select(size < most, a.constant(0), a.constant(1)) > 0, a,
                         [&](Real x) { return from_library("fmod", {x, b}); });
}

/// 2^(y log2 x) for x ≥ 0. It is computed in float64, so that a result that float32 holds, such as 10², is
/// exact.
Real positive_power(Real x, Real y) {
  constexpr double rounder = 0x1.8p52 + 1023;  // adding it leaves a biased exponent in the low bits
  constexpr double beyond_float32 = 200;
  const auto [n, narrow] = split(x);
  const Real m = narrow.as(Element::float64);
  const Real s = (m + -1) / (m + 1);
  const Real ln_m = s * polynomial(s * s, {2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2});
  const Real whole = select(x <= 0, x.constant(-HUGE_VAL), select(x < HUGE_VAL, n, x));
  const Real t = clamped(y.as(Element::float64) * fma(ln_m, std::numbers::log2e, whole.as(Element::float64)),
                         -beyond_float32, beyond_float32);
  const Real shifted = t + rounder;
  const Real fraction = polynomial((t - (shifted + -rounder)) * std::numbers::ln2,
                                   {1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1});
  return (fraction * from_bits(bits_of(shifted) << 52)).as(Element::float32);
}

/// With the special cases of C's `pow`.
Real power(Real x, Real y) {
  const Real one = x.constant(1);
  const Real size = x.with(Op::abs);
  const Real result = select(y.equals(0), one, select(size.equals(1), one, positive_power(size, y)));
  const auto is_whole = [](Real value) { return nearest_whole(value).with(Op::equal, value).reg; };
  const Real of_whole = select(is_whole(y * 0.5), result, with_sign_of(x, result));
  const Real of_fraction = select(x < 0, select(size < HUGE_VAL, x.constant(NAN), result), result);
  return select(is_whole(y), of_whole, of_fraction);
}

/// Op::saturate. The comparisons are ordered so that NaN gives `low`.
Reg saturated(Real x, Real low, Real high) {
  const Real raised = select(low.with(Op::less, x).reg, x, low);
  const Real clamped = select(raised.with(Op::less, high).reg, raised, high);
  return x.builder->convert(Code::nearest, clamped.reg, Element::int32);
}

/// The comparison and select make one instruction, which gives `a` if either is NaN. So only `b` needs a
/// test, and a constant needs none.
Reg extreme(LoopBuilder& builder, Op op, Reg a, Reg b) {
  const Reg take_b = builder.apply(Op::less, op == Op::max ? Regs{a, b} : Regs{b, a});
  const Reg result = builder.apply(Op::select, {take_b, b, a});
  const Instruction& second = builder.at(b);
  if (!is_float(second.type.element) || (second.code == Code::constant && !std::isnan(second.value.real)))
    return result;
  return builder.apply(Op::select, {builder.apply(Op::equal, {b, b}), result, b});
}

}  // namespace

Reg emit_call(LoopBuilder& builder, std::string_view function, const Regs& operands) {
  std::vector<Real> x;
  for (const Reg operand : operands) x.push_back({&builder, operand});
  if (builder.has_library()) return from_library(function, x).reg;
  if (function == "fmod" && builder.has_fma()) return left_over(x[0], x[1]).reg;
  if (function == "exp2") return exponential(x[0], true).reg;
  if (const std::optional<Real> special = special_function(function, x)) return special->reg;
  if (x[0].element() == Element::float32) {
    if (function == "pow") return power(x[0], x[1]).reg;
    if (function == "atan2") return angle(x[0], x[1]).reg;
    if (function == "atan") return angle(x[0], x[0].constant(1)).reg;
  }
  return from_library(function, x).reg;
}

Reg emit_operation(LoopBuilder& builder, Op op, const Regs& operands) {
  const Real x{&builder, operands[0]};
  const bool is_in_library = (x.element() == Element::float64 && (op != Op::exp || builder.has_library())) ||
                             (builder.has_library() && op >= Op::sin);
  if (op >= Op::exp && op <= Op::cos && is_in_library) return emit_call(builder, name_of(op), operands);
  switch (op) {
    case Op::bits: return is_float(x.element()) ? bits_of(x).reg : from_bits({&builder, x.reg}).reg;
    case Op::round: return nearest_whole(x).reg;
    case Op::saturate: return saturated(x, {&builder, operands[1]}, {&builder, operands[2]});
    case Op::sin:
    case Op::cos: return sine(x, op == Op::cos).reg;
    case Op::log_add_exp: return emit_call(builder, "logaddexp", operands);
    case Op::shift_left:
    case Op::shift_right: {
      const int64_t mask = x.element() == Element::int32 ? 31 : 63;
      const Whole given{&builder, operands[1]};
      const Instruction& made = builder.at(given.reg);
      const Whole count =
          made.code == Code::constant ? given.constant(made.value.integer & mask) : given & mask;
      return builder.apply(op == Op::shift_left ? Code::shift_left : Code::shift_right, {x.reg, count.reg});
    }
    case Op::exp: return exponential(x).reg;
    case Op::log: return logarithm(x).reg;
    case Op::erf: return error_function(x).reg;
    case Op::tanh: return hyperbolic_tangent(x).reg;
    case Op::min:
    case Op::max: return extreme(builder, op, operands[0], operands[1]);
    default: return builder.apply(op, operands);
  }
}

}  // namespace strop
