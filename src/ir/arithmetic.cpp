#include "ir/arithmetic.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "runtime/functions.h"

namespace strop {
namespace {

Number truth(bool value) { return {.integer = value ? 1 : 0}; }

double compute_real(Op op, double a, double b, double c) {
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return std::abs(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::round: return std::nearbyint(a);
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::erf: return std::erf(a);
    case Op::tanh: return std::tanh(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::log_add_exp: return compute("logaddexp", a, b);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::min: return std::isnan(b) ? b : std::min(a, b);
    case Op::max: return std::isnan(b) ? b : std::max(a, b);
    case Op::fma: return a * b + c;
    default: fail("{} is not defined for floats", name_of(op));
  }
}

uint64_t compute_integer(Op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return a < 0 ? -x : x;
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div:
      if (b == 0) fail<InputError>("integer division by zero");
      return b == -1 ? -x : a / b;
    case Op::shift_left: return x << (y % 64);
    case Op::shift_right: return a >> (y % 64);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    default: fail("{} is not defined for integers", name_of(op));
  }
}

template <class Integer>
int64_t truncate(double value) {
  constexpr Integer least = std::numeric_limits<Integer>::min();
  const auto limit = static_cast<double>(least);
  return value >= limit && value < -limit ? static_cast<Integer>(value) : least;
}

/// The value is rounded to float32 first, so that a quotient which is a tie there is one here too.
double saturated(double value, double low, double high) {
  const double raised = low < value ? value : low;
  return std::nearbyint(static_cast<float>(raised < high ? raised : high));
}

Number reinterpret(Number value, DType from) {
  switch (from) {
    case DType::float32: return {.integer = std::bit_cast<int32_t>(static_cast<float>(value.real))};
    case DType::float64: return {.integer = std::bit_cast<int64_t>(value.real)};
    case DType::int32: return {.real = std::bit_cast<float>(static_cast<int32_t>(value.integer))};
    default: return {.real = std::bit_cast<double>(value.integer)};
  }
}

int64_t wrap(int64_t value, DType dtype) {
  const int unused = 64 - 8 * size_of(dtype);
  const uint64_t raised = static_cast<uint64_t>(value) << unused;
  return is_unsigned(dtype) ? static_cast<int64_t>(raised >> unused) : static_cast<int64_t>(raised) >> unused;
}

uint16_t bfloat16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// Half types round by way of float32, as in PyTorch.
double round_to(DType dtype, double value) {
  const auto single = static_cast<float>(value);
  switch (dtype) {
    case DType::float16: return static_cast<double>(static_cast<Half>(single));
    case DType::bfloat16: return from_bfloat16(bfloat16_bits(single));
    default: return dtype == DType::float32 ? single : value;
  }
}

template <class Element>
Element read(const void* data, int64_t position) {
  Element element{};
  std::memcpy(&element, static_cast<const char*>(data) + position * sizeof(Element), sizeof(Element));
  return element;
}

template <class Element, class Source>
void write(void* data, int64_t position, Source value) {
  const auto element = static_cast<Element>(value);
  std::memcpy(static_cast<char*>(data) + position * sizeof(Element), &element, sizeof(Element));
}

}  // namespace

Number compute(Op op, DType dtype, const std::array<Number, 3>& operands) {
  const auto& [a, b, c] = operands;
  const bool real = is_float(dtype);
  if (dtype == DType::uint64 && (op == Op::min || op == Op::max))
    return (static_cast<uint64_t>(a.integer) < static_cast<uint64_t>(b.integer)) == (op == Op::min) ? a : b;
  switch (op) {
    case Op::bits: return reinterpret(a, dtype);
    case Op::saturate: return {.integer = truncate<int32_t>(saturated(a.real, b.real, c.real))};
    case Op::select: return a.integer != 0 ? b : c;
    case Op::less: return truth(real ? a.real < b.real : a.integer < b.integer);
    case Op::less_equal: return truth(real ? a.real <= b.real : a.integer <= b.integer);
    case Op::equal: return truth(real ? a.real == b.real : a.integer == b.integer);
    default: break;
  }
  if (real) return {.real = compute_real(op, a.real, b.real, c.real)};
  return convert({.integer = static_cast<int64_t>(compute_integer(op, a.integer, b.integer))}, DType::int64,
                 dtype);
}

double compute(std::string_view function, double a, double b) {
  function_named(function)->apply(&a, &b, 1);
  return a;
}

DType type_with_same_bits(DType dtype) {
  if (size_of(dtype) == 4) return is_float(dtype) ? DType::int32 : DType::float32;
  return is_float(dtype) ? DType::int64 : DType::float64;
}

Number convert(Number value, DType from, DType to) {
  const bool real = is_float(from);
  if (to == DType::boolean) return truth(real ? value.real != 0 : value.integer != 0);
  if (is_float(to)) return {.real = round_to(to, real ? value.real : static_cast<double>(value.integer))};
  if (!real) return {.integer = wrap(value.integer, to)};
  const bool is_long = widened(to) == DType::int64;
  return {.integer = wrap(is_long ? truncate<int64_t>(value.real) : truncate<int32_t>(value.real), to)};
}

Number read_element(const void* data, DType dtype, int64_t position) {
  switch (dtype) {
    case DType::float16: return {.real = static_cast<double>(read<Half>(data, position))};
    case DType::bfloat16: return {.real = from_bfloat16(read<uint16_t>(data, position))};
    case DType::float32: return {.real = read<float>(data, position)};
    case DType::float64: return {.real = read<double>(data, position)};
    default: break;
  }
  int64_t low_bytes = 0;
  std::memcpy(&low_bytes, static_cast<const char*>(data) + position * size_of(dtype), size_of(dtype));
  return convert({.integer = low_bytes}, DType::int64, dtype);
}

void write_element(void* data, DType dtype, int64_t position, Number value) {
  switch (dtype) {
    case DType::float16: write<Half>(data, position, round_to(dtype, value.real)); break;
    case DType::bfloat16:
      write<uint16_t>(data, position, bfloat16_bits(static_cast<float>(value.real)));
      break;
    case DType::float32: write<float>(data, position, value.real); break;
    case DType::float64: write<double>(data, position, value.real); break;
    default:
      std::memcpy(static_cast<char*>(data) + position * size_of(dtype), &value.integer, size_of(dtype));
  }
}

}  // namespace strop
