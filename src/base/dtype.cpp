#include "base/dtype.h"

#include <array>

namespace strop {
namespace {

struct Description {
  std::string_view name;
  int size;
};

constexpr std::array<Description, 4> descriptions{{{"bool", 1}, {"int32", 4}, {"int64", 8}, {"float32", 4}}};

}  // namespace

int size_of(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).size; }
std::string_view name_of(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < descriptions.size(); ++i) {
    if (descriptions[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace strop
