#include "import/aten/storage.h"

namespace strop::aten {

Storage::Storage(const Json& result) {
  const std::string name = result.at("dtype");
  float8 = ops::float8_named(name);
  saturates = result.value("saturates", false);
  is_complex = name == "complex64" || name == "complex128";
  if (name == "complex128") dtype = DType::float64;
  if (!is_plain()) return;
  const std::optional<DType> own = dtype_named(name);
  if (!own || own == DType::uint64) fail<Unsupported>("{} tensors are not implemented", name);
  dtype = *own;
}

ops::Complex Storage::loaded(ops::Value memory) const {
  if (is_complex) return ops::from_pairs(memory);
  return {float8 ? ops::decode_float8(memory, *float8) : memory};
}

ops::Value Storage::stored(const ops::Complex& x) const {
  if (is_complex) return ops::to_pairs(x);
  return float8 ? ops::encode_float8(x.real, *float8) : x.real;
}

Shape Storage::in_memory(Shape shape) const {
  if (is_complex) shape.emplace_back(2);
  return shape;
}

std::vector<int> Storage::in_memory(std::vector<int> order) const {
  if (is_complex) order.push_back(length(order));
  return order;
}

}  // namespace strop::aten
