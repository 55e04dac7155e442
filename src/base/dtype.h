#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace strop {

/// Element types, in order of promotion. A boolean takes one byte in memory.
enum class DType : uint8_t { boolean, int32, int64, float32 };

int size_of(DType dtype);

/// NumPy's spelling: "bool", "int32", "int64", "float32".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

inline bool is_float(DType dtype) { return dtype == DType::float32; }
inline bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

}  // namespace strop
