#include "import/aten/importer.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "import/aten/table.h"
#include "ir/draft.h"
#include "ir/ports.h"
#include "ir/verify.h"
#include "runtime/float_mode.h"
#include "sym/formula_of.h"

namespace strop::aten {
namespace {

using Json = nlohmann::json;

/// By full name.
const Table& translations() {
  static const Table table = [] {
    Table rows;
    for (const auto family : {add_pointwise, add_creation, add_movement, add_indexing, add_reductions,
                              add_bags, add_windows, add_layers, add_quantization})
      family(rows);
    Table named;
    for (const auto& [name, translation] : rows)
      named.emplace(std::ranges::count(name, '.') == 2 ? name : "aten." + name, translation);
    return named;
  }();
  return table;
}

/// Builds the graph of a description. It goes on after a node that it refuses, so that all are found at once.
class Importer {
 public:
  explicit Importer(const Json& description) {
    for (const Json& size : description.at("sizes")) {
      sizes_.push_back(graph.add_size(size.at("name"), size.at("min"), size.at("max"), size.at("hint")));
    }
    for (const Json& check : description.at("checks"))
      graph.expect(size_of(check.at("margin")), check.at("message"));
    for (const Json& node : description.at("nodes")) add(node);
    if (!refusals.empty()) return;
    for (const Json& output : description.at("outputs")) {
      graph.outputs.push_back({output.at("name"), tensor(output.at("tensor")).id, output.at("order")});
    }
  }

  Graph graph;
  std::vector<Refusal> refusals;

  Sym size_of(const Json& e) const {
    if (e.is_number_integer()) return e.get<int64_t>();
    const std::string op = e.at(0);
    if (op == "size") return sizes_.at(e.at(1));
    const Sym a = size_of(e.at(1));
    const Sym b = size_of(e.at(2));
    if (op == "+") return a + b;
    if (op == "*") return a * b;
    if (op == "min") return min(a, b);
    if (op == "max") return max(a, b);
    require<Unsupported>(range_of(b).min >= 0, "a size is divided by one that may be negative");
    return op == "//" ? a / b : a % b;
  }

 private:
  TensorType type_of(const Json& result) const {
    const std::string name = result.at("dtype");
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype || dtype == DType::uint64) fail<Unsupported>("{} tensors are not implemented", name);
    TensorType type{*dtype, {}};
    for (const Json& size : result.at("shape")) type.shape.push_back(size_of(size));
    return type;
  }

  Value tensor(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail<Unsupported>("{}", lacking_.at(name));
    return found->second;
  }

  Argument argument(const Json& given) const {
    if (given.is_null()) return {};
    if (given.is_boolean()) return {given.get<bool>()};
    if (given.is_string()) return {given.get<std::string>()};
    if (given.is_array()) {
      std::vector<Argument> items;
      for (const Json& item : given) items.push_back(argument(item));
      return {items};
    }
    if (given.contains("tensor")) return {tensor(given.at("tensor"))};
    if (given.contains("number")) return {LateNumber{tensor(given.at("number"))}};
    if (given.contains("float")) return {std::bit_cast<double>(given.at("float").get<int64_t>())};
    return {size_of(given.at("int"))};
  }

  /// A source for each result: the graph's own, or a stand-in for what a refused operator would give.
  void add_sources(const Json& node) {
    for (const Json& result : node.at("results")) {
      if (result.is_null()) continue;
      try {
        const auto [dtype, shape] = type_of(result);
        const std::string label = node.value("label", "");
        const int id =
            node.at("op") == "weight"
                ? graph.add_weight(label, dtype, shape)
                : graph.add_input(label, dtype, shape, result.value("order", first_integers(length(shape))));
        tensors_[result.at("name")] =
            node.contains("all") ? ops::full(graph, shape, literal(dtype, Number{.integer = node.at("all")}))
                                 : Value{&graph, id};
      } catch (const Unsupported& error) {
        lacking_[result.at("name")] = error.what();  // whatever reads it is refused with this reason
      }
    }
  }

  void translate(const Json& node, const std::string& op) {
    const auto found = translations().find(op);
    if (found == translations().end()) throw Unsupported("not implemented");
    const Json& expected = node.at("results");
    const auto is_tensor = [](const Json& result) { return !result.is_null(); };
    const auto first = std::find_if(expected.begin(), expected.end(), is_tensor);
    require<Unsupported>(first != expected.end(), "it has no result");
    Call call{graph, {}, type_of(*first)};
    for (const auto& [name, given] : node.at("arguments").items()) call.arguments[name] = argument(given);
    std::optional<ops::Values> results;  // an operator whose results are all empty is never translated
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!is_tensor(expected[i]) || !expected[i].at("used")) continue;
      const TensorType type = type_of(expected[i]);
      Value value = ops::full(graph, type.shape, literal(type.dtype, 0.0));
      if (!contains(type.shape, 0)) {
        if (!results) results = found->second(call);
        require<Unsupported>(i < results->size(), "result {} is not implemented", i);
        value = with_type((*results)[i], type);
      }
      tensors_[expected[i].at("name")] = value;
    }
  }

  void add_constant(const Json& node) {
    const Json& result = node.at("results").at(0);
    const auto [dtype, shape] = type_of(result);
    std::vector<Number> values;
    for (const int64_t bits : node.at("values")) values.push_back({std::bit_cast<double>(bits), bits});
    tensors_[result.at("name")] = ops::constant(graph, dtype, shape, values);
  }

  /// PyTorch has inferred each result's type already, so a disagreement is caught and never computed with.
  Value with_type(Value value, const TensorType& type) {
    if (is_half(type.dtype) && value.dtype() == DType::float32) value = ops::cast(value, type.dtype);
    if (product(type.shape) == 1 && product(value.shape()) == 1) value = ops::reshape(value, type.shape);
    if (value.dtype() == type.dtype && value.shape() == type.shape) return value;
    const std::string complaint =
        fmt::format("PyTorch expects {}{}, not {}{}", name_of(type.dtype), graph.describe(type.shape),
                    name_of(value.dtype()), graph.describe(value.shape()));
    require(value.dtype() == type.dtype && value.rank() == length(type.shape), "{}", complaint);
    for (int axis = 0; axis < value.rank(); ++axis)
      ops::unify(graph, value.size(axis), type.shape[axis], complaint);
    // Later operators should see the sizes as PyTorch spells them.
    return ops::map(graph, type.shape, value);
  }

  void add(const Json& node) {
    const std::string op = node.at("op");
    if (op == "input" || op == "weight") {
      add_sources(node);
      return;
    }
    graph.origin = node.at("name");
    try {
      op == "constant" ? add_constant(node) : translate(node, op);
    } catch (const Error& error) {
      refusals.push_back({graph.origin, op, error.what()});
      add_sources(node);
    }
    graph.origin.clear();
  }

  std::vector<Sym> sizes_;
  std::map<std::string, Value> tensors_;
  std::map<std::string, std::string> lacking_;  // why each tensor that is not in `tensors_` cannot be had
};

/// Adds the actions that make a program's last inputs, and then the one that runs it.
void add_run(Flow& flow, const Json& run, const Importer& importer) {
  using Kind = Action::Kind;
  Action action{.operands = run.at("tensors"), .program = run.at("program"), .origin = "the model"};
  const auto add_operand = [&](Kind kind, std::vector<Formula> numbers) {
    action.operands.push_back(flow.registers++);
    flow.main.actions.push_back(
        {.kind = kind, .numbers = std::move(numbers), .results = {action.operands.back()}});
  };
  for (const Json& number : run.at("numbers"))
    add_operand(Kind::number, {formula_of(importer.size_of(number))});
  if (run.at("is_random")) add_operand(Kind::seed, {});
  for (const Json& size : run.at("sizes")) add_operand(Kind::extent, {formula_of(importer.size_of(size))});
  action.results = run.at("results").get<std::vector<int>>();
  action.outputs.assign(action.results.size(), -1);
  flow.main.actions.push_back(std::move(action));
}

}  // namespace

Flow import_flow(std::string_view json) {
  const Json description = Json::parse(json);
  const Importer importer(description);
  const Graph& graph = importer.graph;
  Flow flow{.signature = {size_ranges(graph), {}, {}},
            .arguments = first_integers(graph.input_count),
            .outputs = {},
            .main = {}};
  for (const Check& check : graph.checks)
    flow.signature.checks.push_back({formula_of(check.margin), check.message});
  for (const Node& node : graph.nodes)
    flow.signature.inputs.push_back(port_of(graph, node.name, node, node.order));
  flow.main.parameters = flow.arguments;
  flow.registers = description.at("registers");
  for (const Json& run : description.at("runs")) add_run(flow, run, importer);
  flow.main.actions.push_back({.kind = Action::Kind::yield, .operands = description.at("results")});
  flow.outputs.assign(description.at("results").size(), Form::tensor);
  settle_registers(flow);
  return flow;
}

Graph import_graph(std::string_view json) {
  const FloatMode mode;  // constants are folded
  Importer importer(Json::parse(json));
  require<Unsupported>(importer.refusals.empty(), "{}",
                       join(
                           importer.refusals,
                           [](const Refusal& refusal) { return refusal.op + ": " + refusal.reason; }, "; "));
  verify(importer.graph);
  return std::move(importer.graph);
}

std::vector<Refusal> find_refusals(std::string_view json) { return Importer(Json::parse(json)).refusals; }

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, translation] : translations()) names.push_back(name);
  return names;
}

}  // namespace strop::aten
