#include "ir/unsigned.h"

namespace strop {
namespace {

Scalar word(int64_t value) { return literal(DType::int64, Number{.integer = value}); }
Scalar with_top_bit_flipped(const Scalar& x) { return apply(Op::bit_xor, {x, word(INT64_MIN)}); }
Scalar at_most(const Scalar& a, const Scalar& b) {
  return apply(Op::less_equal, {with_top_bit_flipped(a), with_top_bit_flipped(b)});
}

/// The mask clears the copies of the top bit.
Scalar shifted_right(const Scalar& x, const Scalar& count) {
  const Scalar copies = apply(Op::shift_left, {apply(Op::shift_right, {word(INT64_MIN), count}), word(1)});
  return apply(Op::bit_and, {apply(Op::shift_right, {x, count}), apply(Op::bit_xor, {copies, word(-1)})});
}

/// Half of the dividend is not negative, and twice its quotient is at most one too small.
Scalar quotient(const Scalar& a, const Scalar& b) {
  const Scalar is_huge = apply(Op::less, {b, word(0)});
  const Scalar estimate = apply(Op::select, {is_huge, word(0), shifted_right(a, word(1)) / b * word(2)});
  return estimate + cast(at_most(b, a - estimate * b), DType::int64);
}

}  // namespace

Scalar signed_key(const Scalar& x) { return with_top_bit_flipped(widen(x)); }

Scalar apply_to_uint64(Op op, const std::vector<Scalar>& operands) {
  const Scalar& a = operands.front();
  const Scalar& b = operands.back();
  switch (op) {
    case Op::abs: return a;
    case Op::div: return cast(quotient(widen(a), widen(b)), DType::uint64);
    case Op::shift_right: return cast(shifted_right(widen(a), widen(b)), DType::uint64);
    case Op::min: return apply(Op::select, {apply(Op::less, {a, b}), a, b});
    case Op::max: return apply(Op::select, {apply(Op::less, {a, b}), b, a});
    case Op::less:
    case Op::less_equal: return apply(op, {signed_key(a), signed_key(b)});
    default: return {};
  }
}

Scalar cast_with_uint64(const Scalar& x, DType dtype) {
  const auto real = [](const Scalar& value) { return cast(value, DType::float64); };
  if (x->dtype == DType::uint64 && is_float(dtype)) {
    const Scalar high = real(shifted_right(widen(x), word(32))) * literal(DType::float64, 0x1p32);
    return cast(high + real(apply(Op::bit_and, {widen(x), word(UINT32_MAX)})), dtype);
  }
  if (dtype != DType::uint64 || !is_float(x->dtype)) return {};
  const Scalar half = literal(DType::float64, 0x1p63);
  const Scalar large = with_top_bit_flipped(cast(real(x) - half, DType::int64));
  return cast(apply(Op::select, {apply(Op::less, {real(x), half}), cast(x, DType::int64), large}), dtype);
}

}  // namespace strop
