#include "import/onnx/call.h"

namespace strop::onnx {

std::optional<Value> Call::optional_input(size_t position) const {
  return position < inputs.size() ? inputs[position] : std::nullopt;
}

Value Call::input(size_t position) const {
  if (const std::optional<Value> value = optional_input(position)) return *value;
  fail("input {} is missing", position);
}

std::vector<Value> Call::all_inputs() const {
  std::vector<Value> values{input(0)};
  for (size_t i = 1; i < inputs.size(); ++i) values.push_back(input(i));
  return values;
}

const Attribute* Call::attribute(std::string_view name) const {
  const auto found = operation.attributes.find(name);
  return found == operation.attributes.end() ? nullptr : &found->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> absent) const {
  // A writer may leave out the value of an attribute that is zero.
  if (const Attribute* given = attribute(name)) return given->integers.empty() ? 0 : given->integers[0];
  if (absent) return *absent;
  fail("attribute '{}' is missing", name);
}

double Call::real(std::string_view name, double absent) const {
  if (const Attribute* given = attribute(name)) return given->floats.empty() ? 0 : given->floats[0];
  return absent;
}

std::string Call::text(std::string_view name, const std::string& absent) const {
  const Attribute* given = attribute(name);
  return given != nullptr ? given->text : absent;
}

Shape Call::sizes(size_t position) const {
  if (const auto values = ops::known_integers(input(position))) return *values;
  fail<Unsupported>("input {} must follow from constants and sizes by integer arithmetic", position);
}

Scalar Call::scalar(size_t position) const {
  if (const auto value = ops::known_scalar(input(position))) return *value;
  fail<Unsupported>("input {} must be one constant", position);
}

std::optional<Shape> Call::sizes(std::string_view name, size_t position) const {
  if (const Attribute* given = attribute(name)) return Shape(given->integers.begin(), given->integers.end());
  return optional_input(position) ? std::optional(sizes(position)) : std::nullopt;
}

std::optional<std::vector<int64_t>> Call::integers(std::string_view name, size_t position) const {
  const std::optional<Shape> values = sizes(name, position);
  if (!values) return std::nullopt;
  std::vector<int64_t> list;
  for (const Sym& value : *values) {
    require<Unsupported>(value.is_constant(), "'{}' must be constant", name);
    list.push_back(value.constant());
  }
  return list;
}

}  // namespace strop::onnx
