#include "import/control/items.h"

namespace strop::control {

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

std::optional<std::vector<Type>> merged(std::vector<Type> a, const std::vector<Type>& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    const std::optional<Type> both = merged(a[i], b.at(i));
    if (!both) return std::nullopt;
    a[i] = *both;
  }
  return a;
}

std::vector<Type> types_outside(const Items& items, int first_size) {
  std::vector<Type> types;
  for (const Item& item : items) {
    Type& type = types.emplace_back(type_of(item));
    if (!type.shape) continue;
    for (std::optional<Sym>& size : *type.shape) {
      const std::set<int> used = sizes_in(Shape{size.value_or(0)});
      if (used.lower_bound(first_size) != used.end()) size.reset();
    }
  }
  return types;
}

OpenShape element_shape(const Sequence& sequence) {
  const Type type = type_of(sequence);
  if (type.shape) return *type.shape;
  require<Unsupported>(
      !type.is_ragged,
      "the tensors of this sequence differ in their number of axes, so they cannot be read at run time");
  fail("the sequence is empty");
}

Items part_of(const Items& items, size_t first, size_t end) {
  require(first <= items.size() && (end == SIZE_MAX || end <= items.size()),
          "it has too few inputs, or its graph too few outputs");
  Items part;
  for (size_t i = first; i < std::min(end, items.size()); ++i) part.push_back(items[i]);
  return part;
}

Items operator+(Items a, const Items& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

}  // namespace strop::control
