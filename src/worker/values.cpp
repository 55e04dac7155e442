#include "worker/values.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <span>

namespace strop::worker {
namespace {

constexpr double half_tolerance = 1e-2;
/// The share of quantized results that may be off by one.
constexpr double share_of_ties = 1e-3;
/// Made-up quantized values are small, so that few results saturate and hide a fault.
constexpr int largest_code = 4;

struct BFloat16 {
  explicit BFloat16(double value) : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  uint16_t bits;
};

/// Calls `body` with a value of the C++ type of a float.
template <class Body>
auto with_float(DType dtype, Body body) {
  switch (dtype) {
    case DType::float16: return body(static_cast<Half>(0));
    case DType::bfloat16: return body(BFloat16(0));
    case DType::float32: return body(0.0F);
    default: return body(0.0);
  }
}

/// Calls `visit` with the row-major position of each element, in the order of memory.
template <class Visit>
void for_each_position(std::span<const Operand::Axis> axes, int64_t start, Visit& visit) {
  const auto [extent, step] = axes.empty() ? Operand::Axis() : axes.front();
  for (int64_t i = 0; i < extent; ++i) {
    if (axes.size() > 1) {
      for_each_position(axes.subspan(1), start + i * step, visit);
    } else {
      visit(start + i * step);
    }
  }
}

/// A hash of both, in [-1, 1).
double noise(uint64_t seed, int64_t position) {
  uint64_t bits = ((seed << 40) + position) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 29)) * 0xBF58476D1CE4E5B9;
  return static_cast<int32_t>(bits >> 32) * 0x1p-31;
}

/// Whether it is a type that quantized values have.
bool is_code(DType dtype) { return !is_float(dtype) && size_of(dtype) <= 2 && dtype != DType::boolean; }

int code_at(const char* data, DType dtype) {
  const int size = size_of(dtype);
  uint16_t bits = 0;
  std::memcpy(&bits, data, size);
  if (is_unsigned(dtype)) return bits;
  return size == 1 ? static_cast<int8_t>(bits) : static_cast<int16_t>(bits);
}

/// Whether a few codes are off by one, as when floats that are summed in another order are quantized.
bool differ_by_rounding(std::string_view got, std::string_view expected, DType dtype) {
  const int size = size_of(dtype);
  size_t count = 0;
  for (size_t i = 0; i < got.size(); i += size) {
    const int difference = code_at(&got[i], dtype) - code_at(&expected[i], dtype);
    if (std::abs(difference) > 1) return false;
    count += difference != 0 ? 1 : 0;
  }
  return static_cast<double>(count * size) <= share_of_ties * static_cast<double>(got.size());
}

}  // namespace

void fill_synthetic(std::byte* data, const Operand& operand, uint64_t seed, int integer) {
  if (!is_float(operand.dtype)) {
    const int size = size_of(operand.dtype);
    std::memset(data, 0, operand.elements * size);
    const bool are_codes = is_code(operand.dtype);
    auto write = [&](int64_t position) {
      const int code = are_codes ? 1 + static_cast<int>(largest_code * std::abs(noise(seed, position))) : 1;
      *data = static_cast<std::byte>(integer * code);  // the low byte
      data += size;
    };
    for_each_position(operand.axes, 0, write);
    return;
  }
  with_float(operand.dtype, [&]<class Real>(Real) {
    auto* next = reinterpret_cast<Real*>(data);
    auto write = [&](int64_t position) {
      *next++ = static_cast<Real>(operand.scale * noise(seed, position));
    };
    for_each_position(operand.axes, 0, write);
  });
}

std::string in_row_major_order(const std::byte* data, const Operand& operand) {
  const int size = size_of(operand.dtype);
  std::string ordered(operand.elements * size, '\0');
  auto copy = [&](int64_t position) {
    // A copy of a size that the compiler knows is one instruction.
    if (size == 4) {
      std::memcpy(&ordered[position * 4], data, 4);
    } else {
      std::memcpy(&ordered[position * size], data, size);
    }
    data += size;
  };
  for_each_position(operand.axes, 0, copy);
  return ordered;
}

bool agree(std::string_view got, std::string_view expected, DType dtype, double tolerance) {
  if (got == expected) return true;
  if (got.size() != expected.size()) return false;
  if (!is_float(dtype)) return is_code(dtype) && differ_by_rounding(got, expected, dtype);
  return with_float(dtype, [&]<class Real>(Real) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < got.size() / sizeof(Real); ++i) {
      const auto a = static_cast<double>(reinterpret_cast<const Real*>(got.data())[i]);
      const auto b = static_cast<double>(reinterpret_cast<const Real*>(expected.data())[i]);
      if (std::isfinite(b)) size += b * b;
      if (a != b && !(std::isnan(a) && std::isnan(b))) error += (a - b) * (a - b);
    }
    return error <= std::pow(std::max(is_half(dtype) ? half_tolerance : 0, tolerance), 2) * size;
  });
}

}  // namespace strop::worker
