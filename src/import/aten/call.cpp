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

/// An operand's say in promotion: a Python number's is least, then that of a tensor without axes.
struct PromotionRank {
  DType dtype;
  int level;
};

PromotionRank promotion_rank(const Argument& argument) {
  const auto& value = argument.value;
  if (const auto* given = std::get_if<Value>(&value)) return {given->dtype(), given->rank() == 0 ? 1 : 2};
  if (const auto* late = std::get_if<LateNumber>(&value))
    return {std::min(late->value.dtype(), DType::float32), 0};
  if (std::holds_alternative<bool>(value)) return {DType::boolean, 0};
  return {std::holds_alternative<Sym>(value) ? DType::int64 : DType::float32, 0};
}

int category_of(DType dtype) { return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype)); }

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

std::vector<std::optional<Value>> Call::tensors(std::string_view name) const {
  std::vector<std::optional<Value>> list;
  for (const Argument& item : as<std::vector<Argument>>(at(name), name)) {
    list.emplace_back();
    if (!std::holds_alternative<std::monostate>(item.value)) list.back() = as<Value>(item, name);
  }
  return list;
}

std::vector<Value> Call::operands(std::string_view name) const {
  std::vector<Value> list;
  for (const Argument& item : as<std::vector<Argument>>(at(name), name)) {
    const auto* number = std::get_if<LateNumber>(&item.value);
    list.push_back(number != nullptr ? number->value : as<Value>(item, name));
  }
  return list;
}

const Subgraph& Call::graph_named(std::string_view name) const { return as<Subgraph>(at(name), name); }

Value Call::wide(std::string_view name) const {
  const Value x = tensor(name);
  return is_half(x.dtype()) ? ops::widen(x) : x;
}

std::optional<Value> Call::optional_wide(std::string_view name) const {
  return has(name) ? std::optional(wide(name)) : std::nullopt;
}

Value Call::with_axis(std::string_view name) const {
  const Value x = tensor(name);
  return x.rank() == 0 ? ops::reshape(x, {1}) : x;
}

Value Call::operand(std::string_view name, DType dtype) const {
  const auto& value = at(name).value;
  if (const auto* given = std::get_if<Value>(&value)) return ops::cast(*given, dtype);
  if (const auto* late = std::get_if<LateNumber>(&value)) return ops::cast(late->value, dtype);
  if (const auto* whole = std::get_if<Sym>(&value))
    return ops::full(graph, {}, cast(index_value(*whole), dtype));
  return ops::full(graph, {}, literal(dtype, real(name)));
}

Value Call::operand(std::string_view name) const {
  const auto* given = std::get_if<Value>(&at(name).value);
  const bool has_axes = given != nullptr && given->rank() > 0;
  return is_half(result.dtype) && !has_axes ? operand(name, DType::float32) : rounded_operand(name);
}

Value Call::rounded_operand(std::string_view name) const {
  const Value x = operand(name, result.dtype);
  return is_half(x.dtype()) ? ops::widen(x) : x;
}

bool Call::varies(std::string_view name) const {
  const auto& value = at(name).value;
  if (const auto* whole = std::get_if<Sym>(&value)) return !whole->is_constant();
  return std::holds_alternative<Value>(value) || std::holds_alternative<LateNumber>(value);
}

/// An operand of a lower promotion rank decides only if it is of a higher category.
DType Call::promoted(std::string_view first, std::string_view second) const {
  const PromotionRank a = promotion_rank(at(first));
  const PromotionRank b = promotion_rank(at(second));
  if (category_of(a.dtype) != category_of(b.dtype)) return std::max(a.dtype, b.dtype);
  if (a.level != b.level) return a.level > b.level ? a.dtype : b.dtype;
  if (a.dtype == b.dtype || size_of(a.dtype) != size_of(b.dtype)) return std::max(a.dtype, b.dtype);
  return is_float(a.dtype) ? DType::float32 : DType::int64;  // which holds both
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
  require<Unsupported>(!std::holds_alternative<LateNumber>(value), "argument '{}' cannot be symbolic", name);
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? 1 : 0;
  return std::holds_alternative<Sym>(value) ? static_cast<double>(integer(name)) : as<double>(at(name), name);
}

std::optional<double> Call::optional_real(std::string_view name) const {
  return has(name) ? std::optional(real(name)) : std::nullopt;
}

bool Call::flag(std::string_view name) const { return has(name) && as<bool>(at(name), name); }
const std::string& Call::text(std::string_view name) const { return as<std::string>(at(name), name); }

}  // namespace strop::aten
