#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace strop {

/// Element types: the boolean, which takes one byte in memory, then integers and floats by size.
enum class DType : uint8_t {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
};

/// The C++ type of a float16.
#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

int size_of(DType dtype);

/// NumPy's spelling: "bool", "int32", "float16".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

inline bool is_float(DType dtype) { return dtype >= DType::float16; }
inline bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
inline bool is_integer(DType dtype) { return dtype != DType::boolean && !is_float(dtype); }
inline bool is_unsigned(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32 || dtype == DType::uint64;
}

/// The type that arithmetic on `dtype` is done in, and that holds its values in registers. For uint64 it is
/// the int64 with the same bits.
DType widened(DType dtype);

}  // namespace strop
