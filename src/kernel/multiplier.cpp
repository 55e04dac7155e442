#include "kernel/multiplier.h"

#include <array>

#include "base/numbers.h"
#include "ir/bounds.h"

namespace strop {
namespace {

using Kind = Multiplier::Kind;

/// The first that holds both factors is taken. vpmaddubsw also needs weights that cannot saturate it.
constexpr std::array<Multiplier, 10> multipliers{{
    {Kind::vdpbf16ps, DType::bfloat16, DType::bfloat16, DType::float32, 2},
    {Kind::fma, DType::float32, DType::float32, DType::float32, 1},
    {Kind::vpmaddubsw, DType::uint8, DType::int8, DType::int32, 4},
    {Kind::vpdpbusd, DType::uint8, DType::int8, DType::int32, 4},
    {Kind::sdot, DType::int8, DType::int8, DType::int32, 4},
    {Kind::vpmaddwd, DType::int16, DType::int8, DType::int32, 2},
    {Kind::vpmaddwd, DType::int16, DType::int16, DType::int32, 2},
    {Kind::fma, DType::int32, DType::int32, DType::int32, 1},
    {Kind::fma, DType::int64, DType::int64, DType::int64, 1},
    {Kind::fma, DType::float64, DType::float64, DType::float64, 1},
}};

bool holds(DType dtype, const Scalar& factor) {
  if (is_integer(dtype) && size_of(dtype) < 4) return fits(factor, dtype);
  return factor->dtype == dtype || unwidened(factor)->dtype == dtype;
}

}  // namespace

std::string_view Multiplier::name() const {
  constexpr std::array names{"fma", "vdpbf16ps", "vpdpbusd", "vpmaddwd", "sdot", "vpmaddubsw"};
  return names.at(static_cast<size_t>(kind));
}

double Multiplier::rate_on(const Target& target) const {
  const Rates& rates = target.rates;
  return std::array{1.0 / registers(), rates.bf16, rates.int7, rates.int16, rates.int8, rates.int7}.at(
      static_cast<size_t>(kind));
}

std::optional<Multiplier> multiplier_for(const Scalar& left, const Scalar& right) {
  const auto* found = std::ranges::find_if(multipliers, [&](const Multiplier& row) {
    return row.sum == left->dtype && holds(row.a, left) && holds(row.b, right) &&
           (row.kind != Kind::vpmaddubsw || is_int7(right));
  });
  return found != multipliers.end() ? std::optional(*found) : std::nullopt;
}

Multiplier multiplier_after_transform(const Multiplier& plain) {
  return is_integer(plain.sum) ? Multiplier{Kind::vpmaddwd, DType::int16, DType::int16, DType::int32, 2}
                               : Multiplier();
}

Scalar word_of(const std::vector<Scalar>& values, DType dtype) {
  const int bits = 8 * size_of(dtype);
  Scalar word = whole_number(0);
  for (int64_t i = 0; i < length(values); ++i) {
    const Scalar whole = is_float(dtype)
                             ? apply(Op::shift_right, {apply(Op::bits, {values[i]}), whole_number(bits)})
                             : values[i];
    const Scalar field = apply(Op::bit_and, {whole, whole_number((1 << bits) - 1)});
    word = i == 0 ? field : apply(Op::bit_or, {word, apply(Op::shift_left, {field, whole_number(i * bits)})});
  }
  return cast(word, bits * length(values) == 16 ? DType::int16 : DType::int32);
}

}  // namespace strop
