#include "ir/arithmetic.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace strop {
namespace {

Number truth(bool value) { return {.integer = value ? 1 : 0}; }

double compute_real(Op op, double a, double b, double c) {
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return std::abs(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::erf: return std::erf(a);
    case Op::tanh: return std::tanh(a);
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
  switch (op) {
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

Number convert(Number value, DType from, DType to) {
  const bool real = is_float(from);
  switch (to) {
    case DType::boolean: return truth(real ? value.real != 0 : value.integer != 0);
    case DType::int32:
      return {.integer = real ? truncate<int32_t>(value.real) : static_cast<int32_t>(value.integer)};
    case DType::int64: return {.integer = real ? truncate<int64_t>(value.real) : value.integer};
    default: return {.real = real ? value.real : static_cast<double>(value.integer)};
  }
}

Number read_element(const void* data, DType dtype, int64_t position) {
  switch (dtype) {
    case DType::boolean: return truth(read<uint8_t>(data, position) != 0);
    case DType::int32: return {.integer = read<int32_t>(data, position)};
    case DType::int64: return {.integer = read<int64_t>(data, position)};
    default: return {.real = read<float>(data, position)};
  }
}

void write_element(void* data, DType dtype, int64_t position, Number value) {
  switch (dtype) {
    case DType::boolean: write<uint8_t>(data, position, value.integer); break;
    case DType::int32: write<int32_t>(data, position, value.integer); break;
    case DType::int64: write<int64_t>(data, position, value.integer); break;
    default: write<float>(data, position, value.real);
  }
}

}  // namespace strop
