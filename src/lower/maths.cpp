#include "lower/maths.h"

#include <cmath>
#include <numbers>

#include "lower/real.h"
#include "runtime/functions.h"

// The coefficients are minimax fits for relative error, highest power first. The sine's are its series.

namespace strop {
namespace {

Real fma(Real a, Real b, Real c) { return {a.builder, a.builder->apply(Op::fma, {a.reg, b.reg, c.reg})}; }
Real fma(Real a, double b, Real c) { return fma(a, a.constant(b), c); }

Real polynomial(Real x, std::initializer_list<double> coefficients) {
  Real sum = x.constant(*coefficients.begin());
  for (const auto* next = coefficients.begin() + 1; next != coefficients.end(); ++next)
    sum = fma(sum, x, x.constant(*next));
  return sum;
}

// ln 2 in two parts: the first has so few bits that its product with an exponent is exact.
constexpr double ln2_high = 0.693359375;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;
constexpr int mantissa_bits = 23;

/// e^x = 2^n × e^r, with n the nearest integer to x / ln 2.
Real exponential(Real x) {
  constexpr double rounder = 0x1.8p23;  // adding it leaves the nearest integer in the low bits
  constexpr double lowest = -87.3365;   // ln 2^-126
  constexpr double highest = 88.722835;
  const Real shifted = fma(x, std::numbers::log2e, x.constant(rounder));
  const Real n = shifted + -rounder;
  const Real r = fma(n, -ln2_low, fma(n, -ln2_high, x));
  const Real power =
      polynomial(r, {0.00138145598, 0.0083687357, 0.0416683899, 0.166665205, 0.499999934, 1, 1});
  const Real scaled = from_bits(bits_of(power) + (bits_of(shifted) << mantissa_bits));
  return select(x <= highest, select(x < lowest, x.constant(0), scaled), x + HUGE_VAL);
}

/// ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)), with x = 2^n × m and m in [1 / √2, √2).
Real logarithm(Real x) {
  constexpr int64_t bits_of_root_half = 0x3F3504F3;
  const Reg denormal = x < 0x1p-126;
  const Whole bits = bits_of(select(denormal, x * 0x1p23, x));
  const Whole whole = (bits + -bits_of_root_half) >> mantissa_bits;
  const Real m = from_bits(bits - (whole << mantissa_bits));
  const Real n =
      Real{x.builder, whole.reg}.as(Element::float32) - select(denormal, x.constant(23), x.constant(0));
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
  const Real capped = select(ratio > 1, x.constant(1), select(ratio < -1, x.constant(-1), ratio));
  return select(x > limit, x.constant(1), select(x < -limit, x.constant(-1), capped));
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
/// That subtraction is made in float64, which is exact enough up to `largest`. The library takes the rest.
Real sine(Real x, bool cosine) {
  constexpr double largest = 0x1p20;
  constexpr double rounder = 0x1.8p52;
  constexpr double pi_high = 0x1.921FB544p1;  // has so few bits that its product with the turns is exact
  constexpr double pi_low = 0x1.0B4611A626331p-33;
  LoopBuilder& b = *x.builder;
  const Real wide = x.as(Element::float64);
  const Real shifted = (cosine ? wide * std::numbers::inv_pi + 0.5 : wide * std::numbers::inv_pi) + rounder;
  const Real turns = shifted + -rounder + (cosine ? -0.5 : 0);
  const Real r = (wide - turns * pi_high - turns * pi_low).as(Element::float32);
  const Real series = r * polynomial(r * r, {1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040,
                                             1.0 / 120, -1.0 / 6, 1});
  const Whole odd{&b, b.convert(Code::convert, bits_of(shifted).reg, Element::int32)};
  const Real result = from_bits(bits_of(series) ^ (odd << 31));

  const Reg is_large = x.with(Op::abs) > largest;
  const Reg once_if_any = b.convert(Code::convert, b.apply(Code::any, {is_large}), Element::int64);
  return {&b, b.loop(once_if_any, false, {result.reg}, [&](Reg /*counter*/, const Regs& carried) {
            // It depends on the carried value, so that it stays in this loop.
            const Reg exact =
                emit_call(b, cosine ? "cos" : "sin", {select(is_large, x, Real{&b, carried[0]}).reg});
            return Regs{b.apply(Op::select, {is_large, exact, carried[0]})};
          })[0]};
}

/// Adding a power of two whose last place is 1 rounds to a whole number.
Real nearest_whole(Real x) {
  const double rounder = x.element() == Element::float32 ? 0x1p23 : 0x1p52;
  const Real size = x.with(Op::abs);
  return with_sign_of(x, select(size < rounder, size + rounder + -rounder, size));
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

Reg emit_call(LoopBuilder& builder, std::string_view function, Regs operands) {
  const Element element = builder.type_of(operands[0]).element;
  const int lanes = std::max(builder.type_of(operands.front()).lanes, builder.type_of(operands.back()).lanes);
  for (Reg& operand : operands)
    operand = builder.splat(builder.convert(Code::convert, operand, Element::float64), lanes);
  const Reg result = builder.pure({.code = Code::call,
                                   .type = {Element::float64, lanes},
                                   .operands = std::move(operands),
                                   .value = {.integer = function_named(function) - functions().data()}});
  return builder.convert(Code::convert, result, element);
}

Reg emit_operation(LoopBuilder& builder, Op op, const Regs& operands) {
  const Real x{&builder, operands[0]};
  if (op >= Op::exp && op <= Op::cos && x.element() == Element::float64)
    return emit_call(builder, name_of(op), operands);
  switch (op) {
    case Op::bits: return is_float(x.element()) ? bits_of(x).reg : from_bits({&builder, x.reg}).reg;
    case Op::round: return nearest_whole(x).reg;
    case Op::sin:
    case Op::cos: return sine(x, op == Op::cos).reg;
    case Op::log_add_exp: return emit_call(builder, "logaddexp", operands);
    case Op::shift_left:
    case Op::shift_right: {
      const Whole count = Whole{&builder, operands[1]} & (x.element() == Element::int32 ? 31 : 63);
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
