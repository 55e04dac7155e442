#include "base/dtype.h"

#include <array>

namespace strop {
namespace {

struct Description {
  std::string_view name;
  int size;
  DType widened;
};

constexpr std::array<Description, 13> descriptions{{
    {"bool", 1, DType::boolean},
    {"uint8", 1, DType::int32},
    {"int8", 1, DType::int32},
    {"uint16", 2, DType::int32},
    {"int16", 2, DType::int32},
    {"uint32", 4, DType::int64},
    {"int32", 4, DType::int32},
    {"uint64", 8, DType::int64},
    {"int64", 8, DType::int64},
    {"float16", 2, DType::float32},
    {"bfloat16", 2, DType::float32},
    {"float32", 4, DType::float32},
    {"float64", 8, DType::float64},
}};

}  // namespace

int size_of(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).size; }
DType widened(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).widened; }
std::string_view name_of(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < descriptions.size(); ++i) {
    if (descriptions[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace strop
