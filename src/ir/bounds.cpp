#include "ir/bounds.h"

#include <cfloat>
#include <cmath>
#include <span>

namespace strop {
namespace {

/// Enough for a zero point and the casts around it. Expressions share parts, so depth could cost dearly.
constexpr int deepest_search = 7;

Interval joined(const Interval& a, const Interval& b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

Interval bounds_within(const Scalar& x, int depth);

/// Of a limit of `saturate`, which is a whole number in a float.
Interval bounds_of_limit(const Scalar& x, int depth) {
  if (x->op == Op::cast && has_bounds(x->operands[0]->dtype)) return bounds_within(x->operands[0], depth);
  if (x->op != Op::literal || !(std::abs(x->value.real) < INT32_MAX)) return bounds_of(DType::int64);
  return {static_cast<int64_t>(std::floor(x->value.real)), static_cast<int64_t>(std::ceil(x->value.real))};
}

/// Of saturate(x, low - zero, high - zero) + zero, which is how a value is quantized.
std::optional<Interval> bounds_of_code(const Scalar& x) {
  if (x->op != Op::add || x->operands[0]->op != Op::saturate) return std::nullopt;
  std::vector<int64_t> ends;
  for (const Scalar& limit : std::span(x->operands[0]->operands).subspan(1)) {
    if (limit->op != Op::cast || limit->operands[0]->op != Op::sub) return std::nullopt;
    const std::vector<Scalar>& difference = limit->operands[0]->operands;
    if (difference[0]->op != Op::literal || difference[1] != x->operands[1] ||
        !fits(difference[1], DType::int16))
      return std::nullopt;
    ends.push_back(difference[0]->value.integer);
  }
  return Interval{std::ranges::min(ends), std::ranges::max(ends)};
}

/// The bounds of the true result, before it wraps to fit its type.
Interval exact_bounds(const Scalar& x, int depth) {
  const auto operand = [&](size_t n) { return bounds_within(x->operands[n], depth); };
  if (const std::optional<Interval> code = bounds_of_code(x)) return *code;
  switch (x->op) {
    case Op::literal: return {x->value.integer, x->value.integer};
    case Op::cast: return has_bounds(x->operands[0]->dtype) ? operand(0) : bounds_of(x->dtype);
    case Op::when: return joined(operand(0), operand(1));
    case Op::select: return joined(operand(1), operand(2));
    case Op::saturate:
      return joined(bounds_of_limit(x->operands[1], depth), bounds_of_limit(x->operands[2], depth));
    case Op::add:
    case Op::sub: {
      const Interval a = operand(0);
      const Interval b = operand(1);
      return x->op == Op::add ? Interval{a.min + b.min, a.max + b.max}
                              : Interval{a.min - b.max, a.max - b.min};
    }
    case Op::min: return {std::min(operand(0).min, operand(1).min), std::min(operand(0).max, operand(1).max)};
    case Op::max: return {std::max(operand(0).min, operand(1).min), std::max(operand(0).max, operand(1).max)};
    case Op::bit_and: {
      const Interval mask = operand(1);
      return mask.min >= 0 ? Interval{0, mask.max} : bounds_of(x->dtype);
    }
    case Op::shift_right: {
      const Interval count = operand(1);
      if (count.min != count.max || !lies_within(count, {0, 31})) return bounds_of(x->dtype);
      const Interval a = operand(0);
      return {a.min >> count.min, a.max >> count.min};
    }
    default: return bounds_of(x->dtype);
  }
}

Interval bounds_within(const Scalar& x, int depth) {
  const Interval all = bounds_of(x->dtype);
  if (!has_bounds(x->dtype) || (depth == 0 && x->op != Op::literal)) return all;
  const Interval exact = exact_bounds(x, depth - 1);
  return lies_within(exact, all) ? exact : all;
}

}  // namespace

Interval bounds_of(DType dtype) {
  if (!has_bounds(dtype)) return {INT64_MIN / 2, INT64_MAX / 2};
  const int64_t values = int64_t{1} << (8 * size_of(dtype));
  return is_unsigned(dtype) ? Interval{0, values - 1} : Interval{-values / 2, values / 2 - 1};
}

Interval bounds_of(const Scalar& x) { return bounds_within(x, deepest_search); }

Scalar scale_for(const Scalar& magnitude, int code) {
  // Adding magnitude × 0 changes nothing, unless the magnitude is infinite.
  return apply(Op::fma, {magnitude, real_number(0),
                         apply(Op::max, {magnitude * real_number(1.0 / code), real_number(FLT_MIN)})});
}

Scalar low_bits(const Scalar& x, int bits, DType dtype) {
  const Scalar spare = whole_number(32 - bits);
  return cast(is_unsigned(dtype) ? apply(Op::bit_and, {widen(x), whole_number((1 << bits) - 1)})
                                 : apply(Op::shift_right, {apply(Op::shift_left, {widen(x), spare}), spare}),
              dtype);
}

Scalar unwidened(const Scalar& x) {
  if (pads_with_zeros(x)) {
    const Scalar inside = unwidened(x->operands[0]);
    return when(x->indices, inside, literal(inside->dtype, 0.0));
  }
  if (x->op != Op::cast) return x;
  const Scalar& inner = x->operands[0];
  const bool is_exact = has_bounds(inner->dtype)
                            ? (has_bounds(x->dtype) && fits(inner, x->dtype)) ||
                                  (x->dtype == DType::float32 && fits(inner, DType::int16))
                            : is_half(inner->dtype) && x->dtype == DType::float32;
  return is_exact ? unwidened(inner) : x;
}

}  // namespace strop
