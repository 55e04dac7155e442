#include "lower/conversion.h"

#include <cmath>

#include "lower/real.h"

namespace strop {
namespace {

// float16 has 13 fewer bits of mantissa than float32, and its exponent's bias is 112 lower.
constexpr int lost_bits = 13;
constexpr int64_t bias_difference = 112 << 23;
constexpr int64_t half_infinity = 0x7C00;
constexpr double least_normal_half = 0x1p-14;

/// F16C came with FMA, at level 3.
bool converts_halves(const LoopBuilder& builder) { return builder.has_fma(); }

/// Adding 2^13 times x's own power of two leaves just the bits that float16 keeps.
Real round_to_float16(Real x) {
  const Real size = x.with(Op::abs);
  const Real power =
      select(size < least_normal_half, x.constant(least_normal_half), from_bits(bits_of(size) & 0x7F800000));
  const Real rounder = power * 0x1p13;
  return with_sign_of(x, select(size < 65520, size + rounder - rounder, size + HUGE_VAL));
}

Real round_to_bfloat16(Real x) {
  const Whole bits = bits_of(x);
  return select(x.is_number(), from_bits((bits + ((bits >> 16) & 1) + 0x7FFF) & -0x10000), x.constant(NAN));
}

/// The bits of x as a float16, which must hold it exactly.
Whole float16_bits(Real x) {
  const Real size = x.with(Op::abs);
  const Whole bits = bits_of(size);
  const Whole denormal = bits_of(size + 0.5) - bits_of(x.constant(0.5));  // whose last place is 2^-24
  const Whole finite = select(size < least_normal_half, denormal, (bits + -bias_difference) >> lost_bits);
  const Whole other = select(x.is_number(), bits.constant(half_infinity), bits.constant(0x7E00));
  return select(size < HUGE_VAL, finite, other) | ((bits_of(x) >> 16) & 0x8000);
}

/// `bits` are extended by their sign.
Real from_float16(Whole bits) {
  const Whole size = bits & 0x7FFF;
  const Whole normal = (size << lost_bits) + bias_difference;
  const Real denormal = from_bits(normal + (1 << 23)) + -least_normal_half;
  const Real large = from_bits(select(size < half_infinity, normal, normal + bias_difference));
  return with_sign_of(from_bits(bits), select(size < 0x400, denormal, large));
}

/// Keeps the low bits that `dtype` has, and extends them by its sign or with zeros.
Reg wrap(Whole x, DType dtype) {
  const int bits = 8 * size_of(dtype);
  if (bits == 64) return x.reg;
  return (is_unsigned(dtype) ? x & ((int64_t{1} << bits) - 1) : (x << (32 - bits)) >> (32 - bits)).reg;
}

}  // namespace

Element element_of(DType dtype) {
  switch (widened(dtype)) {
    case DType::boolean: return Element::bit;
    case DType::int32: return Element::int32;
    case DType::int64: return Element::int64;
    case DType::float32: return Element::float32;
    default: return Element::float64;
  }
}

Element stored_as(DType dtype) {
  if (size_of(dtype) < 4) return size_of(dtype) == 1 ? Element::byte : Element::int16;
  return dtype == DType::uint32 ? Element::int32 : element_of(dtype);
}

Reg emit_cast(LoopBuilder& builder, Reg x, DType from, DType to) {
  const Reg wide = builder.convert(Code::convert, x, element_of(to));
  if (widened(to) == to || from == DType::boolean) return wide;
  if (is_integer(to)) return wrap({&builder, wide}, to);
  if (to == DType::float16 && converts_halves(builder))
    return from_stored(builder, to_stored(builder, wide, to), to);
  return (to == DType::float16 ? round_to_float16 : round_to_bfloat16)({&builder, wide}).reg;
}

Reg from_stored(LoopBuilder& builder, Reg stored, DType dtype) {
  if (dtype == DType::float16 && converts_halves(builder))
    return builder.convert(Code::from_half, stored, Element::float32);
  const Whole extended{
      &builder, builder.convert(Code::convert, stored, is_half(dtype) ? Element::int32 : element_of(dtype))};
  if (is_half(dtype))
    return (dtype == DType::float16 ? from_float16(extended) : from_bits(extended << 16)).reg;
  return is_unsigned(dtype) ? wrap(extended, dtype) : extended.reg;
}

Reg to_stored(LoopBuilder& builder, Reg x, DType dtype) {
  if (dtype == DType::float16 && converts_halves(builder)) {
    const Instruction& made = builder.at(x);
    return made.code == Code::from_half ? made.operands[0]
                                        : builder.convert(Code::to_half, x, Element::int16);
  }
  if (is_half(dtype))
    x = (dtype == DType::float16 ? float16_bits({&builder, x}) : bits_of({&builder, x}) >> 16).reg;
  return builder.convert(Code::convert, x, stored_as(dtype));
}

}  // namespace strop
