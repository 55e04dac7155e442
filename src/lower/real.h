#pragma once

#include "lower/loop_builder.h"

// Registers with operators, so that formulas read as formulas.

namespace strop {

/// A float, or a vector of them.
struct Real {
  LoopBuilder* builder;
  Reg reg;

  Element element() const { return builder->type_of(reg).element; }
  Real constant(double value) const {
    return {builder, element() == Element::float32 ? builder->real(value)
                                                   : builder->constant({element()}, {.real = value})};
  }
  Real with(Op op) const { return {builder, builder->apply(op, {reg})}; }
  Real with(Op op, Real other) const { return {builder, builder->apply(op, {reg, other.reg})}; }
  Real as(Element other) const { return {builder, builder->convert(Code::convert, reg, other)}; }
  Real operator+(Real other) const { return with(Op::add, other); }
  Real operator-(Real other) const { return with(Op::sub, other); }
  Real operator*(Real other) const { return with(Op::mul, other); }
  Real operator/(Real other) const { return with(Op::div, other); }
  Real operator+(double other) const { return *this + constant(other); }
  Real operator*(double other) const { return *this * constant(other); }
  Reg operator<(double other) const { return with(Op::less, constant(other)).reg; }
  Reg operator<=(double other) const { return with(Op::less_equal, constant(other)).reg; }
  Reg operator>(double other) const { return constant(other).with(Op::less, *this).reg; }
  Reg equals(double other) const { return with(Op::equal, constant(other)).reg; }
  Reg is_number() const { return with(Op::equal, *this).reg; }
};

/// An int32 or int64, or a vector of them.
struct Whole {
  LoopBuilder* builder;
  Reg reg;

  Element element() const { return builder->type_of(reg).element; }
  Whole constant(int64_t value) const { return {builder, builder->integer(value, element())}; }
  template <class Operation>
  Whole with(Operation operation, Whole other) const {
    return {builder, builder->apply(operation, {reg, other.reg})};
  }
  Whole operator+(Whole other) const { return with(Op::add, other); }
  Whole operator-(Whole other) const { return with(Op::sub, other); }
  Whole operator|(Whole other) const { return with(Op::bit_or, other); }
  Whole operator^(Whole other) const { return with(Op::bit_xor, other); }
  Whole operator+(int64_t other) const { return *this + constant(other); }
  Whole operator*(int64_t factor) const { return with(Op::mul, constant(factor)); }
  Whole operator&(int64_t mask) const { return with(Op::bit_and, constant(mask)); }
  Whole operator<<(int64_t count) const { return with(Code::shift_left, constant(count)); }
  Whole operator>>(int64_t count) const { return with(Code::shift_right, constant(count)); }
  Reg operator<(int64_t other) const { return with(Op::less, constant(other)).reg; }
};

inline Whole bits_of(Real x) {
  const Element whole = x.element() == Element::float32 ? Element::int32 : Element::int64;
  return {x.builder, x.builder->convert(Code::reinterpret, x.reg, whole)};
}

inline Real from_bits(Whole x) {
  const Element real = x.element() == Element::int32 ? Element::float32 : Element::float64;
  return {x.builder, x.builder->convert(Code::reinterpret, x.reg, real)};
}

template <class Value>
Value select(Reg condition, Value a, Value b) {
  return {a.builder, a.builder->apply(Op::select, {condition, a.reg, b.reg})};
}

Real fma(Real a, Real b, Real c);
Real fma(Real a, double b, Real c);
/// The coefficients begin with that of the highest power.
Real polynomial(Real x, std::initializer_list<double> coefficients);
Real nearest_whole(Real x);

/// `usual`, but for the lanes that `are_rare`. `exact` is computed only if there are any, from its operand.
Real with_rare_lanes(Real usual, Reg are_rare, Real operand, const std::function<Real(Real)>& exact);

/// A call of a function of `runtime/functions.h`, whatever could be generated.
Real from_library(std::string_view function, const std::vector<Real>& arguments);

/// `size`, which is not negative, with the sign of x.
inline Real with_sign_of(Real x, Real size) {
  return from_bits(bits_of(size) | (bits_of(x) & (x.element() == Element::float32 ? INT32_MIN : INT64_MIN)));
}

}  // namespace strop
