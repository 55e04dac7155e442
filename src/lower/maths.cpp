#include "lower/maths.h"

#include <cmath>
#include <numbers>

// The coefficients are minimax fits for relative error, highest power first.

namespace strop {
namespace {

/// A float32 value, so that formulas read as formulas.
struct Real {
  LoopBuilder* builder;
  Reg reg;

  Real constant(double value) const { return {builder, builder->real(value)}; }
  Real with(Op op, Real other) const { return {builder, builder->apply(op, {reg, other.reg})}; }
  Real operator+(Real other) const { return with(Op::add, other); }
  Real operator-(Real other) const { return with(Op::sub, other); }
  Real operator*(Real other) const { return with(Op::mul, other); }
  Real operator/(Real other) const { return with(Op::div, other); }
  Real operator+(double other) const { return *this + constant(other); }
  Real operator*(double other) const { return *this * constant(other); }
  Reg operator<(double other) const { return with(Op::less, constant(other)).reg; }
  Reg operator<=(double other) const { return with(Op::less_equal, constant(other)).reg; }
  Reg operator>(double other) const { return constant(other).with(Op::less, *this).reg; }
  Reg bits() const { return builder->convert(Code::reinterpret, reg, Element::int32); }
  Real from_bits(Reg pattern) const {
    return {builder, builder->convert(Code::reinterpret, pattern, Element::float32)};
  }
};

Real fma(Real a, Real b, Real c) { return {a.builder, a.builder->apply(Op::fma, {a.reg, b.reg, c.reg})}; }
Real fma(Real a, double b, Real c) { return fma(a, a.constant(b), c); }
Real select(Reg condition, Real a, Real b) {
  return {a.builder, a.builder->apply(Op::select, {condition, a.reg, b.reg})};
}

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
  LoopBuilder& b = *x.builder;
  const Real shifted = fma(x, std::numbers::log2e, x.constant(rounder));
  const Real n = shifted + -rounder;
  const Real r = fma(n, -ln2_low, fma(n, -ln2_high, x));
  const Real power =
      polynomial(r, {0.00138145598, 0.0083687357, 0.0416683899, 0.166665205, 0.499999934, 1, 1});
  const Reg exponent = b.apply(Code::shift_left, {shifted.bits(), b.integer(mantissa_bits, Element::int32)});
  const Real scaled = x.from_bits(b.apply(Op::add, {power.bits(), exponent}));
  return select(x <= highest, select(x < lowest, x.constant(0), scaled), x + HUGE_VAL);
}

/// ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)), with x = 2^n × m and m in [1 / √2, √2).
Real logarithm(Real x) {
  constexpr int64_t bits_of_root_half = 0x3F3504F3;
  LoopBuilder& b = *x.builder;
  const Reg denormal = x < 0x1p-126;
  const Reg bits = select(denormal, x * 0x1p23, x).bits();
  const Reg shift = b.integer(mantissa_bits, Element::int32);
  const Reg whole = b.apply(Code::shift_right,
                            {b.apply(Op::sub, {bits, b.integer(bits_of_root_half, Element::int32)}), shift});
  const Real m = x.from_bits(b.apply(Op::sub, {bits, b.apply(Code::shift_left, {whole, shift})}));
  const Real n = Real{&b, b.convert(Code::convert, whole, Element::float32)} -
                 select(denormal, x.constant(23), x.constant(0));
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

/// The comparison and select make one instruction, which gives `a` if either is NaN. So only `b` needs a
/// test, and a constant needs none.
Reg extreme(LoopBuilder& builder, Op op, Reg a, Reg b) {
  const Reg take_b = builder.apply(Op::less, op == Op::max ? Regs{a, b} : Regs{b, a});
  const Reg result = builder.apply(Op::select, {take_b, b, a});
  const Instruction& second = builder.at(b);
  if (second.type.element != Element::float32 ||
      (second.code == Code::constant && !std::isnan(second.value.real)))
    return result;
  return builder.apply(Op::select, {builder.apply(Op::equal, {b, b}), result, b});
}

}  // namespace

Reg emit_operation(LoopBuilder& builder, Op op, const Regs& operands) {
  const Real x{&builder, operands[0]};
  switch (op) {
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
