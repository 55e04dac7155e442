#include "ops/rounding.h"

#include "ops/pointwise.h"

namespace strop::ops {
namespace {

Value is_negative(Value x) { return less(x, number_like(x, 0)); }

/// Whether rounding down differs from rounding to zero, which left this remainder.
Value rounds_further(Value rest, Value divisor) {
  return cast(rest, DType::boolean) & (is_negative(rest) ^ is_negative(divisor));
}

}  // namespace

Value round(Value x, Rounding rounding) {
  if (!is_float(x.dtype())) return x;
  switch (rounding) {
    case Rounding::to_even: return pointwise(Op::round, {x});
    case Rounding::up: return -round(-x, Rounding::down);
    case Rounding::to_zero: return where(is_negative(x), round(x, Rounding::up), round(x, Rounding::down));
    default: break;
  }
  const Value nearest = round(x, Rounding::to_even);
  return where(less(x, nearest), nearest + -1, nearest);
}

Value quotient(Value a, Value b, Rounding rounding) {
  if (rounding == Rounding::to_zero) return round(a / b, rounding);
  const Value rest = remainder(a, b, Rounding::to_zero);
  const Value correction = cast(rounds_further(rest, b), a.dtype());
  if (!is_float(a.dtype())) return a / b - correction;
  // a / b itself may round up to a whole number. Without the remainder it is one, but for rounding.
  const Value whole = round((a - rest) / b - correction, Rounding::to_even);
  const Value zero = number_like(a, 0);
  return where(equal(b, zero), a / b, where(equal(whole, zero), a / b * 0, whole));
}

Value remainder(Value a, Value b, Rounding rounding) {
  const Value rest = is_float(a.dtype()) ? function("fmod", {a, b}) : a - a / b * b;
  return rounding == Rounding::to_zero ? rest : where(rounds_further(rest, b), rest + b, rest);
}

Value sign(Value x) {
  if (x.dtype() == DType::boolean) return x;
  return cast(less(number_like(x, 0), x), x.dtype()) - cast(is_negative(x), x.dtype());
}

Value sign_bit(Value x) { return is_negative(is_float(x.dtype()) ? pointwise(Op::bits, {widen(x)}) : x); }

Value reinterpret(Value x, DType dtype) {
  const bool same_kind = x.dtype() == dtype || (!is_float(x.dtype()) && !is_float(dtype));
  require<Unsupported>(size_of(x.dtype()) == size_of(dtype) && (same_kind || size_of(dtype) >= 4),
                       "viewing {} as {} is not implemented", name_of(x.dtype()), name_of(dtype));
  if (same_kind) return cast(x, dtype);
  return cast(
      pointwise(Op::bits, {is_float(dtype) ? cast(x, size_of(dtype) == 4 ? DType::int32 : DType::int64) : x}),
      dtype);
}

Value shift(Op direction, Value x, Value count) {
  const Value fits = logical_not(is_negative(count)) & less(count, number_like(x, 8 * size_of(x.dtype())));
  const Value emptied = direction == Op::shift_left ? number_like(x, 0) : -cast(is_negative(x), x.dtype());
  return where(fits, pointwise(direction, {x, count}), emptied);
}

}  // namespace strop::ops
