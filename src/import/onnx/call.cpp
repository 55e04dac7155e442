#include "import/onnx/call.h"

#include "base/text.h"
#include "import/onnx/tensors.h"

namespace strop::onnx {
namespace {

/// Lists of sizes and axes are taken apart at import, one node for each element.
constexpr int64_t longest_list = 4096;

const std::vector<int64_t>& integers_in(const Attribute& attribute, std::string_view name) {
  require(attribute.floats.empty(), "attribute '{}' must hold integers, not floats", name);
  return attribute.integers;
}

}  // namespace

bool Call::has_input(size_t position) const {
  return position < inputs.size() && !std::holds_alternative<std::monostate>(inputs[position]);
}

std::optional<Value> Call::optional_input(size_t position) const {
  return has_input(position) ? std::optional(as_tensor(inputs[position])) : std::nullopt;
}

Value Call::input(size_t position) const {
  require(has_input(position), "input {} is missing", position);
  return as_tensor(inputs[position]);
}

Value Call::input(size_t position, int rank) const {
  const Value x = input(position);
  if (x.rank() != rank)
    fail("input {} must have {} axes, but its shape is {}", position, rank, graph.describe(x.shape()));
  return x;
}

const Sequence& Call::sequence(size_t position) const {
  require(has_input(position) && std::holds_alternative<Sequence>(inputs[position]),
          "input {} must be a sequence", position);
  return std::get<Sequence>(inputs[position]);
}

std::vector<Value> Call::all_inputs() const {
  std::vector<Value> values{input(0)};
  for (size_t i = 1; i < inputs.size(); ++i) values.push_back(input(i));
  return values;
}

void Call::require_attribute(std::string_view name) const {
  require(attribute(name) != nullptr, "attribute '{}' is missing", name);
}

const Attribute* Call::attribute(std::string_view name) const {
  const auto found = attributes.find(name);
  return found == attributes.end() ? nullptr : found->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> absent) const {
  if (!absent) require_attribute(name);
  if (const Attribute* given = attribute(name)) {
    const Integers& values = integers_in(*given, name);
    return values.empty() ? 0 : values[0];  // a writer may leave out a value that is zero
  }
  return absent.value_or(0);
}

int64_t Call::count(std::string_view name, std::optional<int64_t> absent) const {
  const int64_t value = integer(name, absent);
  require(value >= 1 && value <= largest_size, "attribute '{}' must be from 1 to {}, not {}", name,
          largest_size, value);
  return value;
}

bool Call::flag(std::string_view name, bool absent) const {
  const int64_t value = integer(name, absent ? 1 : 0);
  // Runtimes disagree about other values, and the standard defines them only for Gemm's transA and transB.
  require(value == 0 || value == 1 || name.starts_with("trans"), "attribute '{}' must be 0 or 1, not {}",
          name, value);
  return value != 0;
}

double Call::real(std::string_view name, double absent) const {
  if (attribute(name) == nullptr) return absent;
  const std::vector<float> values = reals(name);
  return values.empty() ? 0 : values[0];
}

std::vector<float> Call::reals(std::string_view name) const {
  const Attribute* given = attribute(name);
  if (given == nullptr) return {};
  std::vector<float> values = given->floats;
  // onnx.helper.make_node stores `alpha=2` as an integer.
  for (const int64_t value : given->integers) values.push_back(static_cast<float>(value));
  return values;
}

std::string Call::text(std::string_view name, const std::string& absent) const {
  const Attribute* given = attribute(name);
  return given != nullptr && !given->texts.empty() && !given->texts[0].empty() ? given->texts[0] : absent;
}

std::string Call::choice(std::string_view name, const std::vector<std::string_view>& choices) const {
  std::string chosen = text(name, std::string(choices[0]));
  if (!contains(choices, chosen))
    fail<Unsupported>("{} '{}' is not one of {}", name, chosen, joined(choices));
  return chosen;
}

DType Call::dtype(std::string_view name, DType absent) const {
  return attribute(name) != nullptr ? dtype_of(integer(name)) : absent;
}

const Body& Call::body(std::string_view name) const {
  const Attribute* given = attribute(name);
  if (given == nullptr || !given->graph) fail("its graph '{}' is missing", name);
  return *given->graph;
}

Value Call::tensor(std::string_view name) const {
  require_attribute(name);
  return add_attribute(*attribute(name));
}

std::optional<std::vector<Value>> Call::elements(std::string_view name, size_t position) const {
  std::vector<Value> list;
  if (const Attribute* given = attribute(name)) {
    for (const int64_t value : given->integers) list.push_back(ops::full(graph, {}, index_value(value)));
    for (const float value : given->floats)
      list.push_back(ops::full(graph, {}, literal(DType::float32, value)));
    return list;
  }
  if (!has_input(position)) return std::nullopt;
  const Value x = input(position);
  const int64_t total = constant(product(x.shape()));
  require<Unsupported>(total <= longest_list, "input {} has {} elements, and the limit is {}", position,
                       total, longest_list);
  for (int64_t i = 0; i < total; ++i) list.push_back(ops::full(graph, {}, x(unflatten(i, x.shape()))));
  return list;
}

std::optional<Shape> Call::sizes(std::string_view name, size_t position) const {
  const auto list = elements(name, position);
  return list ? std::optional(flow.read_sizes(*list)) : std::nullopt;
}

Shape Call::sizes(size_t position) const {
  if (const std::optional<Shape> list = sizes("", position)) return *list;
  fail("input {} is missing", position);
}

Shape Call::required_sizes(std::string_view name) const {
  require_attribute(name);
  return sizes(name).value_or(Shape());
}

std::optional<Integers> Call::integers(std::string_view name, size_t position) const {
  if (const Attribute* given = attribute(name)) return integers_in(*given, name);
  const auto list = elements(name, position);
  if (!list) return std::nullopt;
  Integers values;
  for (const Value element : *list) values.push_back(number(ops::cast(element, DType::int64)).integer);
  return values;
}

Number Call::number(Value scalar) const {
  if (const auto value = ops::folded_scalar(scalar)) return (*value)->value;
  demand({scalar.id}, {});
  fail<Unsupported>(
      "its axes, steps and modes must follow from constants, sizes or small inputs of the model");
}

int64_t Call::constant(const Sym& size) const {
  if (size.is_constant()) return size.constant();
  demand({}, sizes_in(Shape{size}));
  fail<Unsupported>("the size {} must follow from constants, sizes or small inputs of the model",
                    graph.describe(size));
}

Items as_operator_with_results(const Call& c, std::string_view type, Items inputs) {
  Call other = c;
  other.inputs = std::move(inputs);
  return translations().find(type)->second(other);
}

std::optional<Sym> known_value(Value scalar) {
  const auto values = ops::folded_integers(ops::cast(scalar, DType::int64));
  return values ? std::optional(values->at(0)) : std::nullopt;
}

Value checked_below(Value x, const Sym& end) {
  using namespace ops;
  const Value values = cast(x, DType::int64);
  const Value fits = less_equal(whole(x, 0), values) & less(values, whole(x, end));
  return take(values, 0, {where(fits, counting(x, x.size(0)), -1)}, Negative::is_error);  // -1 fails
}

const Table& translations() {
  static const Table table = [] {
    Table all;
    for (const auto family : {add_pointwise,
                              add_creation,
                              add_movement,
                              add_indexing,
                              add_reductions,
                              add_normalizations,
                              add_layers,
                              add_resizing,
                              add_detection,
                              add_signals,
                              add_packing,
                              add_recurrent,
                              add_attention,
                              add_microsoft,
                              add_microsoft_attention,
                              add_quantization,
                              add_microsoft_quantization,
                              add_microsoft_experts,
                              add_twins,
                              add_classical,
                              add_sequences,
                              add_control})
      family(all);
    keep_float32(all);
    return all;
  }();
  return table;
}

}  // namespace strop::onnx
