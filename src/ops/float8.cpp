#include "ops/float8.h"

#include <cmath>
#include <map>

#include "ops/pointwise.h"
#include "ops/rounding.h"

namespace strop::ops {
namespace {

using Special = Float8::Special;

constexpr int wide_mantissa_bits = 23;
constexpr int wide_bias = 127;
constexpr int sign_code = 0x80;
constexpr int highest_code = 0x7F;
constexpr int infinite_code = 0x7C;

Value bits(Value x) { return pointwise(Op::bits, {x}); }
Value masked(Value x, int mask) { return x & number_like(x, mask); }
double least_normal(const Float8& format) { return std::ldexp(1, 1 - format.bias); }
double least_step(const Float8& format) { return std::ldexp(least_normal(format), -format.mantissa_bits); }
/// What a normal float32's bits exceed a shifted code by.
double rebiasing(const Float8& format) { return std::ldexp(wide_bias - format.bias, wide_mantissa_bits); }

Value shifted(Op direction, Value x, const Float8& format) {
  return pointwise(direction, {x, number_like(x, wide_mantissa_bits - format.mantissa_bits)});
}

}  // namespace

std::optional<Float8> float8_named(std::string name) {
  static const std::map<std::string, Float8> formats{{"float8e4m3fn", {3, 7, 448, Special::highest}},
                                                     {"float8e4m3fnuz", {3, 8, 240, Special::minus_zero}},
                                                     {"float8e5m2", {2, 15, 57344, Special::as_in_ieee}},
                                                     {"float8e5m2fnuz", {2, 16, 57344, Special::minus_zero}}};
  std::erase(name, '_');
  return formats.contains(name) ? std::optional(formats.at(name)) : std::nullopt;
}

Value round_to_float8(Value x, const Float8& format, bool saturates) {
  x = cast(x, DType::float32);
  const Value size = minimum(abs(x), number_like(x, 2 * format.largest));
  // Adding a power of two whose last place is the format's step rounds to that.
  const Value binade =
      bits(masked(bits(maximum(size, number_like(x, least_normal(format)))), 0xFF << wide_mantissa_bits));
  const Value rounder = binade * std::ldexp(1, wide_mantissa_bits - format.mantissa_bits);
  const Value nearest = size + rounder - rounder;
  const double overflow = format.special == Special::as_in_ieee ? HUGE_VAL : NAN;
  const Value kept = where(less(number_like(x, format.largest), nearest),
                           number_like(x, saturates ? format.largest : overflow), nearest);
  return where(format.special == Special::minus_zero ? sign_bit(x) & less(-kept, 0) : sign_bit(x), -kept,
               kept);
}

Value decode_float8(Value codes, const Float8& format) {
  const Value code = widen(codes);
  const Value field = masked(code, highest_code);
  Value size = where(less(field, 1 << format.mantissa_bits), cast(field, DType::float32) * least_step(format),
                     bits(shifted(Op::shift_left, field, format) + rebiasing(format)));
  const Value nan = number_like(size, NAN);
  if (format.special == Special::as_in_ieee) {
    size = where(less(field, infinite_code), size,
                 where(equal(field, infinite_code), number_like(size, HUGE_VAL), nan));
  } else {
    size = where(format.special == Special::highest ? equal(field, highest_code) : equal(code, sign_code),
                 nan, size);
  }
  return where(less(code, sign_code), size, -size);
}

Value encode_float8(Value x, const Float8& format) {
  const Value size = abs(x);
  Value field = where(less(size, least_normal(format)), cast(size / least_step(format), DType::int32),
                      shifted(Op::shift_right, bits(size) - rebiasing(format), format));
  field = where(equal(size, HUGE_VAL), number_like(field, infinite_code), field);
  const Value nan = number_like(field, format.special == Special::minus_zero ? sign_code : highest_code);
  return cast(where(is_nan(x), nan, where(sign_bit(x), field + sign_code, field)), DType::uint8);
}

}  // namespace strop::ops
