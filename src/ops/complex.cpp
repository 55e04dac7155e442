#include "ops/complex.h"

#include <cmath>
#include <numbers>

#include "ops/pointwise.h"
#include "ops/rounding.h"
#include "ops/shape.h"

namespace strop::ops {

Value Complex::imaginary_or_zeros() const {
  return imaginary ? *imaginary : expand(number_like(real, 0), real.shape());
}

Complex each_part(const Complex& x, const std::function<Value(Value)>& change) {
  return {change(x.real), x.imaginary ? std::optional(change(*x.imaginary)) : std::nullopt};
}

Complex from_pairs(Value pairs) {
  return {select(pairs, -1, 0), pairs.size(-1) == 1 ? std::nullopt : std::optional(select(pairs, -1, 1))};
}

Value to_pairs(const Complex& x) { return stack({x.real, x.imaginary_or_zeros()}, -1); }

Complex product_of(const Complex& a, const Complex& b, const std::function<Value(Value, Value)>& multiply) {
  if (!a.imaginary) return each_part(b, [&](Value part) { return multiply(a.real, part); });
  if (!b.imaginary) return each_part(a, [&](Value part) { return multiply(part, b.real); });
  return {multiply(a.real, b.real) - multiply(*a.imaginary, *b.imaginary),
          multiply(a.real, *b.imaginary) + multiply(*a.imaginary, b.real)};
}

Complex operator*(const Complex& a, const Complex& b) { return product_of(a, b, std::multiplies()); }

/// The divisor is scaled by its larger part first, so that its square neither overflows nor vanishes.
Complex operator/(const Complex& a, const Complex& b) {
  if (!b.imaginary) return each_part(a, [&](Value part) { return part / b.real; });
  const Value size = maximum(abs(b.real), abs(*b.imaginary));
  const auto scaled = [&](Value part) { return where(equal(abs(part), size), sign(part), part / size); };
  const Complex unit{where(equal(size, 0), number_like(size, 1), scaled(b.real)), scaled(*b.imaginary)};
  const Value square = unit.real * unit.real + unit.imaginary_or_zeros() * unit.imaginary_or_zeros();
  return each_part(a * conjugate(unit), [&](Value part) { return part / square / size; });
}

Complex conjugate(const Complex& x) { return {x.real, -x.imaginary_or_zeros()}; }

Complex phasor(Value angle) { return {pointwise(Op::cos, {angle}), pointwise(Op::sin, {angle})}; }

Complex root_of_unity(Value k, const Sym& period, int sign, DType dtype) {
  const Value turns = cast(k, DType::float64) / cast(whole(k, period), DType::float64);
  const Value angles = (turns - round(turns, Rounding::to_even)) * (sign * 2 * std::numbers::pi);
  // Tables that each call makes should take vectors of their own type.
  const bool is_table = period.is_constant();
  return each_part(phasor(is_table ? angles : cast(angles, dtype)),
                   [&](Value part) { return cast(part, dtype); });
}

/// The squares of float32 fit in float64.
Value magnitude(const Complex& x) {
  if (x.real.dtype() == DType::float64) return function("hypot", {x.real, x.imaginary_or_zeros()});
  return elementwise("abs", {x.real, x.imaginary_or_zeros()}, [](const Elements& parts) {
    const Scalar a = strop::cast(parts[0], DType::float64);
    const Scalar b = strop::cast(parts[1], DType::float64);
    const Scalar infinity = real_number(HUGE_VAL);
    const auto is_infinite = [&](const Scalar& part) {
      return apply(Op::equal, {apply(Op::abs, {part}), infinity});
    };
    return apply(Op::select, {apply(Op::bit_or, {is_infinite(parts[0]), is_infinite(parts[1])}), infinity,
                              strop::cast(apply(Op::sqrt, {a * a + b * b}), DType::float32)});
  });
}

Value angle(const Complex& x) { return function("atan2", {x.imaginary_or_zeros(), x.real}); }

}  // namespace strop::ops
