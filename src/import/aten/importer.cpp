#include "import/aten/importer.h"

#include "base/text.h"
#include "import/aten/complex.h"
#include "import/aten/storage.h"
#include "import/aten/writes.h"
#include "ir/ports.h"
#include "runtime/float_mode.h"
#include "sym/formula_of.h"

namespace strop::aten {
namespace {

/// By full name.
const Table& translations() {
  static const Table table = [] {
    Table rows;
    for (const auto family :
         {add_pointwise, add_creation, add_movement, add_indexing, add_reductions, add_bags, add_windows,
          add_layers, add_quantization, add_counted, add_caches, add_control, add_vision, add_linalg})
      family(rows);
    Table named;
    for (const auto& [name, translation] : rows)
      named.emplace(std::ranges::count(name, '.') == 2 ? name : "aten." + name, translation);
    return named;
  }();
  return table;
}

DType dtype_of(const Json& result) { return Storage(result).dtype; }

/// A tensor of the description.
struct Tensor {
  ops::Complex parts;
  Storage storage;

  Value in_memory() const { return storage.stored(parts); }
};

enum class Part : uint8_t { real, imaginary };

enum class Purpose : uint8_t { importing, judging };

/// Drafts the graph of a description. It goes on after a node that it refuses, so that all are found at once.
class Importer {
 public:
  Importer(const Json& description, Purpose purpose)
      : expressions_(flow_, description.at("sizes"), purpose == Purpose::judging),
        must_be_static_(description.at("is_static")) {
    for (const Json& check : description.at("checks")) add_check(check);
    for (const Json& node : description.at("nodes")) add_or_refuse(node);
  }

  Draft finish(const Json& outputs) {
    control::Items results;
    for (const Json& output : outputs) {
      const auto& [parts, storage] = named(output.at("tensor"));
      const Value x = storage.stored(parts);
      std::vector<int> order = output.at("order");
      if (!order.empty() || parts.real.rank() == 0) order = storage.in_memory(order);
      graph_.outputs.push_back({output.at("name"), x.id, order});
      if (flow_.action_count() > 0) results.emplace_back(copied_into(graph_.outputs.back().order, x));
    }
    if (flow_.action_count() == 0) return static_draft();
    Flow& flow = draft_.flow;
    flow.arguments = first_integers(length(inputs_));
    for (const Value x : inputs_)
      flow.signature.inputs.push_back(port_of(graph_, x.node().name, x.node(), x.node().order));
    flow.outputs.assign(results.size(), Form::tensor);
    flow.main = flow_.finish(results);
    return std::move(draft_);
  }

  std::vector<Refusal> refusals;

 private:
  /// Loops that became part of the graph have left their parameters behind.
  Draft static_draft() {
    graph_.input_count = length(inputs_);
    for (Node& node : graph_.nodes) {
      if (node.kind == NodeKind::input && node.number >= graph_.input_count)
        node = {.dtype = node.dtype, .shape = node.shape, .body = literal(node.dtype, 0.0)};
    }
    return draft_of(std::move(graph_));
  }

  /// The same tensor, which an action will find with its axes in this order. An empty one leaves that open.
  Value copied_into(const std::vector<int>& order, Value x) {
    if (order == first_integers(x.rank())) return {&graph_, flow_.hold(x)};
    const Value copy = ops::map(graph_, x.shape(), x);
    draft_.orders[copy.id] = order;
    return copy;
  }

  TensorType type_of(const Json& result) {
    TensorType type{dtype_of(result), {}};
    for (const Json& size : result.at("shape")) type.shape.push_back(expressions_.size_of(size));
    return type;
  }

  const Tensor& named(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail<Unsupported>("{}", lacking_.at(name));
    return found->second;
  }

  /// For what is no operator, and so takes only the graph's own types.
  Value tensor(const std::string& name) const {
    require<Unsupported>(named(name).storage.is_plain(),
                         "a complex or float8 tensor is not implemented here");
    return named(name).parts.real;
  }

  /// Whether an argument is such a tensor, or a list with one.
  bool holds(const Json& given, const std::function<bool(const Storage&)>& test) const {
    if (given.is_array())
      return std::ranges::any_of(given, [&](const Json& item) { return holds(item, test); });
    return given.is_object() && given.contains("tensor") && test(named(given.at("tensor")).storage);
  }

  bool is_complex(const Json& given) const {
    return given.contains("complex") || holds(given, &Storage::is_complex);
  }

  /// A tensor, or a number as one with no axes.
  Value value_of(const Json& given) {
    return given.contains("tensor") ? tensor(given.at("tensor")) : expressions_.number_of(given.at("number"));
  }

  Argument argument(const Json& given, Part part) {
    if (given.is_null()) return {};
    if (given.is_boolean()) return {given.get<bool>()};
    if (given.is_string()) return {given.get<std::string>()};
    if (given.is_array()) {
      std::vector<Argument> items;
      for (const Json& item : given) items.push_back(argument(item, part));
      return {items};
    }
    if (given.contains("complex"))
      return argument(given.at("complex").at(static_cast<size_t>(part)), Part::real);
    if (given.contains("tensor")) {
      const ops::Complex& parts = named(given.at("tensor")).parts;
      return {part == Part::real ? parts.real : parts.imaginary_or_zeros()};
    }
    if (given.contains("number")) return {LateNumber{value_of(given)}};
    if (given.contains("float")) return {std::bit_cast<double>(given.at("float").get<int64_t>())};
    if (given.contains("graph"))
      return {Subgraph(std::bind_front(&Importer::import_nested, this, &given.at("graph")))};
    return {expressions_.size_of(given.at("int"))};
  }

  /// Its names are its own, and what it finds is forgotten, since it may be imported again.
  std::vector<Value> import_nested(const Json* nested, const std::vector<Value>& arguments) {
    auto outer = std::tuple(std::exchange(tensors_, {}), expressions_.found, graph_.origin);
    const auto leave = [&] { std::tie(tensors_, expressions_.found, graph_.origin) = std::move(outer); };
    try {
      for (size_t i = 0; i < arguments.size(); ++i) define(nested->at("inputs").at(i), {arguments[i]});
      for (const Json& node : nested->at("nodes"))
        within(node.at("op").get<std::string>(), [&] { add(node); });
      std::vector<Value> results;
      for (const Json& output : nested->at("outputs")) results.push_back(value_of(output));

      leave();
      return results;
    } catch (...) {
      leave();
      throw;
    }
  }

  void define(const Json& result, const ops::Complex& x) {
    if (result.contains("item")) {
      expressions_.found.items[result.at("item")] = ops::reshape(x.real, {});
      return;
    }
    expressions_.find_in(result.at("shape"), x.real);
    const auto typed = [&](Value part) { return with_type(part, type_of(result)); };
    name_as(result, expressions_.is_known(result.at("shape")) ? ops::each_part(x, typed) : x);
  }

  void name_as(const Json& result, const ops::Complex& x) {
    tensors_.insert_or_assign(result.at("name"), Tensor{x, Storage(result)});
  }

  /// A source for each result: the graph's own, or a stand-in for what a refused operator would give.
  void add_sources(const Json& node) {
    for (const Json& result : node.value("results", Json::array())) {
      if (result.is_null()) continue;
      try {
        const Value source = add_source(node, result);
        if (result.contains("item")) {
          define(result, {source});
        } else {
          name_as(result, Storage(result).loaded(source));
        }
      } catch (const Unsupported& error) {
        lacking_[result.value("name", "")] = error.what();  // whatever reads it is refused with this reason
      }
    }
  }

  Value add_source(const Json& node, const Json& result) {
    const Storage storage(result);
    const DType dtype = storage.in_memory();
    const Shape shape = storage.in_memory(type_of(result).shape);
    const std::vector<int> order = result.value("order", first_integers(length(result.at("shape"))));
    const std::string label = node.value("label", "");
    if (node.at("op") == "weight") {
      const int id = graph_.add_weight(label, dtype, shape);
      graph_.nodes[id].lasts = node.value("lasts", false);
      return node.contains("all")
                 ? ops::full(graph_, shape, literal(dtype, Number{.integer = node.at("all")}))
                 : Value{&graph_, id};
    }
    const Value input{&graph_, graph_.add_input(label, dtype, shape, storage.in_memory(order))};
    flow_.add_parameter(inputs_.emplace_back(input));
    if (node.value("is_written", false)) written_.insert(input.id);
    return input;
  }

  void translate(const Json& node, const std::string& op) {
    const auto found = translations().find(op);
    const Translation* translation = found != translations().end() ? &found->second : nullptr;
    require<Unsupported>(translation != nullptr || contains(complex_operator_names(), op), "not implemented");
    const Json& expected = node.at("results");
    const auto is_tensor = [](const Json& result) { return !result.is_null(); };
    const auto is_known = [&](const Json& result) { return expressions_.is_known(result.at("shape")); };
    const auto first = std::find_if(expected.begin(), expected.end(), is_tensor);
    require<Unsupported>(first != expected.end(), "it has no result");
    Call call{graph_, flow_, written_, {}, {dtype_of(*first), {}}};
    for (const auto& [name, given] : node.at("arguments").items())
      call.arguments[name] = argument(given, Part::real);
    if (is_known(*first)) call.result = type_of(*first);  // only now, since arguments can invent its symbols
    std::optional<std::vector<ops::Complex>>
        results;  // an operator whose results are all empty is never translated
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!is_tensor(expected[i]) || (!expected[i].at("used") && is_known(expected[i]))) continue;
      if (is_known(expected[i])) {
        const auto [dtype, shape] = type_of(expected[i]);
        if (contains(shape, 0)) {
          name_as(expected[i], {ops::full(graph_, shape, literal(dtype, 0.0))});
          continue;
        }
      }
      if (!results) results = results_of(node, call, translation, Storage(*first));
      require<Unsupported>(i < results->size(), "result {} is not implemented", i);
      define(expected[i],
             ops::each_part((*results)[i], [&](Value x) { return without_round_trip(call, x); }));
    }
  }

  ComplexCall with_imaginary_parts(const Json& node, const Call& call, const Storage& storage) {
    ComplexCall both{call, call, {}, storage.is_complex};
    for (const auto& [name, given] : node.at("arguments").items()) {
      if (!is_complex(given) || (given.contains("tensor") && !named(given.at("tensor")).parts.imaginary))
        continue;
      both.complex.insert(name);
      both.imaginary.arguments[name] = argument(given, Part::imaginary);
    }
    return both;
  }

  /// `storage` is that of the first.
  std::vector<ops::Complex> results_of(const Json& node, const Call& call, const Translation* translation,
                                       const Storage& storage) {
    const std::string op = node.at("op");
    bool has_complex = storage.is_complex || translation == nullptr;
    bool has_float8 = storage.float8.has_value();
    for (const auto& [name, given] : node.at("arguments").items()) {
      has_float8 = has_float8 || holds(given, [](const Storage& own) { return own.float8.has_value(); });
      has_complex = has_complex || is_complex(given);
    }
    const bool converts = op == "aten._to_copy.default" || op == "aten.copy.default";
    require<Unsupported>(!has_float8 || (!has_complex && (converts || only_moves_elements(op))),
                         "float8 tensors can only be converted and moved");
    if (has_complex) return translate_complex(op, with_imaginary_parts(node, call, storage), translation);
    std::vector<ops::Complex> results;
    for (const Value x : (*translation)(call))
      results.push_back(
          {storage.float8 && converts ? ops::round_to_float8(x, *storage.float8, storage.saturates) : x});
    return results;
  }

  void add_constant(const Json& node) {
    const Json& result = node.at("results").at(0);
    const Storage storage(result);
    std::vector<Number> values;
    for (const int64_t bits : node.at("values")) values.push_back({std::bit_cast<double>(bits), bits});
    const Shape shape = storage.in_memory(type_of(result).shape);
    name_as(result, storage.loaded(ops::constant(graph_, storage.in_memory(), shape, values)));
  }

  void add_check(const Json& check) {
    graph_.expect(expressions_.size_of(check.at("margin")), check.at("message"));
  }

  /// A flow that is compiled already. Its inputs are as a description's always are.
  void add_call(const Json& node) {
    using Kind = Action::Kind;
    Action call{.kind = Kind::call};
    for (const Json& operand : node.at("operands")) {
      const Value x = operand.contains("dtype") ? ops::cast(value_of(operand), dtype_of(operand))
                                                : named(operand.at("tensor")).in_memory();
      const std::vector<int> order = operand.value("order", std::vector<int>());
      call.operands.push_back(
          x.node().kind == NodeKind::input && x.node().order == order ? x.id : copied_into(order, x).id);
    }
    const auto add_operand = [&](Action action, DType dtype) {
      call.operands.push_back(
          flow_.hold(flow_.emit(std::move(action), {{Form::tensor, dtype, control::OpenShape()}})[0]));
    };
    if (node.at("is_random")) add_operand({.kind = Kind::seed}, DType::int64);
    for (const Json& size : node.at("sizes"))
      add_operand({.kind = Kind::extent, .numbers = {formula_of(expressions_.size_of(size))}},
                  DType::boolean);
    std::vector<control::Type> types;
    for (const Json& result : node.at("results")) {
      control::OpenShape shape;
      for (const Json& size : result.at("shape"))
        shape.push_back(expressions_.is_known(size) ? std::optional(expressions_.size_of(size))
                                                    : std::nullopt);
      const Storage storage(result);
      if (storage.is_complex) shape.emplace_back(2);
      types.push_back({Form::tensor, storage.in_memory(), shape});
    }
    for (size_t i = 0; const control::Item& item : flow_.emit(std::move(call), types)) {
      const Json& result = node.at("results")[i++];
      graph_.nodes[control::as_tensor(item).id].order = result.at("order").get<std::vector<int>>();
      define(result, Storage(result).loaded(control::as_tensor(item)));
    }
  }

  /// PyTorch has inferred each result's type already, so a disagreement is caught and never computed with.
  Value with_type(Value value, const TensorType& type) {
    if (is_half(type.dtype) && value.dtype() == DType::float32) value = ops::cast(value, type.dtype);
    if (value.dtype() == type.dtype && value.shape() == type.shape) return value;
    if (product(type.shape) == 1 && product(value.shape()) == 1) value = ops::reshape(value, type.shape);
    if (value.dtype() == type.dtype && value.shape() == type.shape) return value;
    const std::string complaint =
        fmt::format("PyTorch expects {}{}, not {}{}", name_of(type.dtype), graph_.describe(type.shape),
                    name_of(value.dtype()), graph_.describe(value.shape()));
    require(value.dtype() == type.dtype && value.rank() == length(type.shape), "{}", complaint);
    for (int axis = 0; axis < value.rank(); ++axis)
      ops::unify(graph_, value.size(axis), type.shape[axis], complaint);
    // Later operators should see the sizes as PyTorch spells them.
    return ops::map(graph_, type.shape, value);
  }

  void add(const Json& node) {
    const std::string op = node.at("op");
    graph_.origin = node.at("name");
    if (op == "constant") {
      add_constant(node);
    } else if (op == "item") {
      define(node.at("results").at(0), {tensor(node.at("tensor"))});
    } else if (op == "check") {
      add_check(node);
    } else if (op == "call") {
      add_call(node);
    } else {
      translate(node, op);
    }
  }

  void add_or_refuse(const Json& node) {
    const std::string op = node.at("op");
    if (op == "input" || op == "weight") {
      add_sources(node);
      return;
    }
    try {
      const int actions = flow_.action_count();
      add(node);
      require<Unsupported>(!must_be_static_ || flow_.action_count() == actions,
                           "it depends on a tensor's data, which a device would have to wait for");
    } catch (const Error& error) {
      refusals.push_back({node.at("name"), op, error.what()});
      add_sources(node);
    }
    graph_.origin.clear();
  }

  Draft draft_{};
  Graph& graph_ = draft_.graph;
  control::FlowBuilder flow_{graph_, nullptr};
  Expressions expressions_;
  bool must_be_static_;
  std::vector<Value> inputs_;
  std::set<int> written_;  // nodes among those
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, std::string> lacking_;  // why each tensor that is not in `tensors_` cannot be had
};

}  // namespace

Draft import_graph(std::string_view json) {
  const FloatMode mode;  // constants are folded
  const Json description = Json::parse(json);
  Importer importer(description, Purpose::importing);
  require<Unsupported>(importer.refusals.empty(), "{}",
                       join(
                           importer.refusals,
                           [](const Refusal& refusal) { return refusal.op + ": " + refusal.reason; }, "; "));
  return importer.finish(description.at("outputs"));
}

std::vector<Refusal> find_refusals(std::string_view json) {
  return Importer(Json::parse(json), Purpose::judging).refusals;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names = complex_operator_names();
  for (const auto& [name, translation] : translations()) names.push_back(name);
  return names;
}

}  // namespace strop::aten
