#include "lower/real.h"

#include "runtime/functions.h"

namespace strop {

Real fma(Real a, Real b, Real c) { return {a.builder, a.builder->apply(Op::fma, {a.reg, b.reg, c.reg})}; }
Real fma(Real a, double b, Real c) { return fma(a, a.constant(b), c); }

Real polynomial(Real x, std::initializer_list<double> coefficients) {
  Real sum = x.constant(*coefficients.begin());
  for (const auto* next = coefficients.begin() + 1; next != coefficients.end(); ++next)
    sum = fma(sum, x, x.constant(*next));
  return sum;
}

/// Adding a power of two whose last place is 1 rounds to a whole number.
Real nearest_whole(Real x) {
  const double rounder = x.element() == Element::float32 ? 0x1p23 : 0x1p52;
  const Real size = x.with(Op::abs);
  return with_sign_of(x, select(size < rounder, size + rounder + -rounder, size));
}

Real with_rare_lanes(Real usual, Reg are_rare, Real operand, const std::function<Real(Real)>& exact) {
  LoopBuilder& b = *usual.builder;
  const Reg once_if_any = b.convert(Code::convert, b.apply(Code::any, {are_rare}), Element::int64);
  const auto mend = [&](Reg /*counter*/, const Regs& carried) {
    const Real before{&b, carried[0]};  // what depends on it stays in this loop
    return Regs{select(are_rare, exact(select(are_rare, operand, before)), before).reg};
  };
  return {&b, b.loop(once_if_any, Trips::mostly_none, {usual.reg}, mend)[0]};
}

Real from_library(std::string_view function, const std::vector<Real>& arguments) {
  LoopBuilder& b = *arguments[0].builder;
  const Element own = arguments[0].element();
  const Element exact =
      b.has_library() || function_named(function)->apply_to_floats != nullptr ? own : Element::float64;
  const int lanes = std::max(b.type_of(arguments.front().reg).lanes, b.type_of(arguments.back().reg).lanes);
  Regs operands;
  for (const Real x : arguments) operands.push_back(b.splat(x.as(exact).reg, lanes));
  return Real{&b, b.pure({.code = Code::call,
                          .type = {exact, lanes},
                          .operands = std::move(operands),
                          .value = {.integer = function_named(function) - functions().data()}})}
      .as(own);
}

}  // namespace strop
