#include "import/aten/importer.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "import/aten/call.h"
#include "ir/verify.h"

namespace strop::aten {
namespace {

using Json = nlohmann::json;

constexpr std::string_view prefix = "aten.";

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

 private:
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

  TensorType type_of(const Json& result) const {
    const std::string name = result.at("dtype");
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype) fail<Unsupported>("{} tensors are not implemented", name);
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
    if (given.contains("float")) return {std::bit_cast<double>(given.at("float").get<int64_t>())};
    return {size_of(given.at("int"))};
  }

  /// A source for each result: the graph's own, or a stand-in for what a refused operator would give.
  void add_sources(const Json& node) {
    for (const Json& result : node.at("results")) {
      try {
        const auto [dtype, shape] = type_of(result);
        const std::string label = node.value("label", "");
        const int id =
            node.at("op") == "weight"
                ? graph.add_weight(label, dtype, shape)
                : graph.add_input(label, dtype, shape, result.value("order", first_integers(length(shape))));
        tensors_[result.at("name")] = {&graph, id};
      } catch (const Unsupported& error) {
        lacking_[result.at("name")] = error.what();  // whatever reads it is refused with this reason
      }
    }
  }

  void translate(const Json& node, const std::string& op) {
    const auto found =
        op.starts_with(prefix) ? translations().find(op.substr(prefix.size())) : translations().end();
    if (found == translations().end()) throw Unsupported("not implemented");
    const Json& expected = node.at("results");
    Call call{graph, {}, type_of(expected.at(0))};
    for (const auto& [name, given] : node.at("arguments").items()) call.arguments[name] = argument(given);
    const ops::Values results = found->second(call);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!expected[i].at("used")) continue;
      require<Unsupported>(i < results.size(), "result {} is not implemented", i);
      check_type(results[i], type_of(expected[i]));
      tensors_[expected[i].at("name")] = results[i];
    }
  }

  /// PyTorch has inferred each result's type already, so a disagreement is caught and never computed with.
  void check_type(Value value, const TensorType& type) {
    const std::string complaint =
        fmt::format("PyTorch expects {}{}, not {}{}", name_of(type.dtype), graph.describe(type.shape),
                    name_of(value.dtype()), graph.describe(value.shape()));
    require(value.dtype() == type.dtype && value.rank() == length(type.shape), "{}", complaint);
    for (int axis = 0; axis < value.rank(); ++axis)
      ops::unify(graph, value.size(axis), type.shape[axis], complaint);
  }

  void add(const Json& node) {
    const std::string op = node.at("op");
    if (op == "input" || op == "weight") {
      add_sources(node);
      return;
    }
    graph.origin = node.at("name");
    try {
      translate(node, op);
    } catch (const Error& error) {
      refusals.push_back({graph.origin, fmt::format("{}: {}", op, error.what())});
      add_sources(node);
    }
    graph.origin.clear();
  }

  std::vector<Sym> sizes_;
  std::map<std::string, Value> tensors_;
  std::map<std::string, std::string> lacking_;
};

}  // namespace

Graph import_graph(std::string_view json) {
  Importer importer(Json::parse(json));
  require<Unsupported>(importer.refusals.empty(), "{}",
                       join(importer.refusals, [](const Refusal& refusal) { return refusal.reason; }, "; "));
  verify(importer.graph);
  return std::move(importer.graph);
}

std::vector<Refusal> find_refusals(std::string_view json) { return Importer(Json::parse(json)).refusals; }

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, translation] : translations()) names.push_back(std::string(prefix) + name);
  return names;
}

}  // namespace strop::aten
