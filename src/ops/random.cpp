#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "ops/pointwise.h"

namespace strop::ops {
namespace {

Scalar word(uint64_t value) { return literal(DType::int64, Number{.integer = static_cast<int64_t>(value)}); }

Scalar top_bits(const Scalar& x, int count) {
  return apply(Op::bit_and,
               {apply(Op::shift_right, {x, word(64 - count)}), word((uint64_t{1} << count) - 1)});
}

/// Number n of the SplitMix64 sequence (Steele, Lea and Flood, 2014) that starts at `state`.
Scalar split_mix(const Scalar& state, const Scalar& n) {
  const auto folded = [](const Scalar& z, int shift) {
    return apply(Op::bit_xor, {z, top_bits(z, 64 - shift)});
  };
  const Scalar z = state + (n + word(1)) * word(0x9E3779B97F4A7C15);
  return folded(folded(folded(z, 30) * word(0xBF58476D1CE4E5B9), 27) * word(0x94D049BB133111EB), 31);
}

Scalar random_word(const RandomSource& source, const Sym& position, int bits) {
  return top_bits(split_mix(split_mix(source.seed({}), word(source.stream)), index_value(position)), bits);
}

Value random_words(const RandomSource& source, const Shape& shape, int bits) {
  return map(*source.seed.graph, shape,
             [&](const Index& i) { return random_word(source, flatten(i, shape), bits); });
}

int significant_bits(DType dtype) {
  if (is_half(dtype)) return dtype == DType::float16 ? 11 : 8;
  return dtype == DType::float32 ? 24 : 53;
}

}  // namespace

Value random_bits(const RandomSource& source, const Shape& shape) { return random_words(source, shape, 63); }

Value random_uniform(const RandomSource& source, const Shape& shape, DType dtype) {
  require<Unsupported>(is_float(dtype), "random fractions are not implemented for {}", name_of(dtype));
  const int bits = significant_bits(dtype);
  const Value whole = cast(random_words(source, shape, bits), bits < 32 ? DType::int32 : DType::int64);
  return cast(whole, widened(dtype)) * std::ldexp(1, -bits);
}

/// Box and Muller's transform.
Value random_normal(const RandomSource& source, const Shape& shape, DType dtype) {
  const Value first = random_uniform(source, shape, widened(dtype));
  const Value second = random_uniform({source.seed, ~source.stream}, shape, widened(dtype));
  return sqrt(log(-first + 1) * -2) * pointwise(Op::cos, {second * (2 * std::numbers::pi)});
}

Scalar dropout_factor(const RandomSource& source, const Sym& position, double probability, DType dtype) {
  constexpr int bits = 24;
  const Scalar limit = literal(DType::int32, std::floor(std::ldexp(1 - probability, bits)));
  const Scalar is_kept =
      apply(Op::less, {strop::cast(random_word(source, position, bits), DType::int32), limit});
  return apply(Op::select,
               {is_kept, literal(dtype, probability == 1 ? 0 : 1 / (1 - probability)), literal(dtype, 0.0)});
}

std::vector<Value> dropout(const RandomSource& source, Value x, double probability) {
  const Value draws = random_uniform(source, x.shape(), x.dtype());
  const Value kept = less(draws, number_like(draws, 1 - probability));
  return {x * cast(kept, x.dtype()) * (probability == 1 ? 0 : 1 / (1 - probability)), kept};
}

}  // namespace strop::ops
