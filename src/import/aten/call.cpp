#include "import/aten/call.h"

namespace strop::aten {
namespace {

template <class Type>
const Type& as(const Argument& argument, std::string_view name) {
  const Type* value = std::get_if<Type>(&argument.value);
  if (value == nullptr) fail<Unsupported>("argument '{}' has a form that is not implemented", name);
  return *value;
}

int64_t fixed(const Sym& value, std::string_view name) {
  require<Unsupported>(value.is_constant(), "argument '{}' cannot be symbolic", name);
  return value.constant();
}

}  // namespace

const Argument& Call::at(std::string_view name) const {
  static const Argument none;
  const auto found = arguments.find(name);
  return found == arguments.end() ? none : found->second;
}

bool Call::has(std::string_view name) const {
  return !std::holds_alternative<std::monostate>(at(name).value);
}
Value Call::tensor(std::string_view name) const { return as<Value>(at(name), name); }

std::optional<Value> Call::optional_tensor(std::string_view name) const {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

std::vector<std::optional<Value>> Call::tensors(std::string_view name) const {
  std::vector<std::optional<Value>> list;
  for (const Argument& item : as<std::vector<Argument>>(at(name), name)) {
    list.emplace_back();
    if (!std::holds_alternative<std::monostate>(item.value)) list.back() = as<Value>(item, name);
  }
  return list;
}

Value Call::operand(std::string_view name, DType dtype) const {
  const auto& value = at(name).value;
  if (const auto* given = std::get_if<Value>(&value)) return ops::cast(*given, dtype);
  if (const auto* whole = std::get_if<Sym>(&value))
    return ops::full(graph, {}, cast(index_value(*whole), dtype));
  return ops::full(graph, {}, literal(dtype, real(name)));
}

DType Call::dtype_of(std::string_view name) const {
  const auto& value = at(name).value;
  if (const auto* given = std::get_if<Value>(&value)) return given->dtype();
  if (std::holds_alternative<bool>(value)) return DType::boolean;
  return std::holds_alternative<Sym>(value) ? DType::int64 : DType::float32;
}

Sym Call::size(std::string_view name) const { return as<Sym>(at(name), name); }

Shape Call::sizes(std::string_view name) const {
  if (!has(name)) return {};
  if (std::holds_alternative<Sym>(at(name).value)) return {size(name)};
  Shape list;
  for (const Argument& item : as<std::vector<Argument>>(at(name), name)) list.push_back(as<Sym>(item, name));
  return list;
}

int64_t Call::integer(std::string_view name) const { return fixed(size(name), name); }

std::vector<int64_t> Call::integers(std::string_view name) const {
  std::vector<int64_t> list;
  for (const Sym& item : sizes(name)) list.push_back(fixed(item, name));
  return list;
}

double Call::real(std::string_view name) const {
  const auto& value = at(name).value;
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? 1 : 0;
  return std::holds_alternative<Sym>(value) ? static_cast<double>(integer(name)) : as<double>(at(name), name);
}

bool Call::flag(std::string_view name) const { return has(name) && as<bool>(at(name), name); }
const std::string& Call::text(std::string_view name) const { return as<std::string>(at(name), name); }

}  // namespace strop::aten
