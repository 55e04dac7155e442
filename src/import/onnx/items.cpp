#include "import/onnx/items.h"

namespace strop::onnx {

Value as_tensor(const Item& item) {
  require(std::holds_alternative<Value>(item), "it needs a tensor, but got {}",
          std::holds_alternative<std::monostate>(item) ? "nothing" : "a sequence");
  return std::get<Value>(item);
}

Type type_of(const Item& item) {
  if (const auto* tensor = std::get_if<Value>(&item))
    return {Form::tensor, tensor->dtype(), open_shape(tensor->shape())};
  const auto* sequence = std::get_if<Sequence>(&item);
  if (sequence == nullptr) return {};
  Type type{Form::sequence, sequence->dtype, sequence->shape, sequence->is_ragged};
  for (const Value element : sequence->elements)
    type = merged(type, {Form::sequence, type.dtype, open_shape(element.shape())}).value_or(type);
  return type;
}

std::optional<Type> merged(const Type& a, const Type& b) {
  if (a.form != b.form || a.dtype != b.dtype) return std::nullopt;
  if (a.is_ragged || b.is_ragged || (a.shape && b.shape && a.shape->size() != b.shape->size()))
    return a.form == Form::sequence ? std::optional(Type{a.form, a.dtype, std::nullopt, true}) : std::nullopt;
  if (!a.shape || !b.shape) return a.shape ? a : b;
  OpenShape shape = *a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis].reset();
  }
  return Type{a.form, a.dtype, shape};
}

Type from_outside(Type type, int first_size) {
  if (!type.shape) return type;
  for (std::optional<Sym>& size : *type.shape) {
    const std::set<int> used = sizes_in(Shape{size.value_or(0)});
    if (used.lower_bound(first_size) != used.end()) size.reset();
  }
  return type;
}

}  // namespace strop::onnx
