#include "import/aten/expressions.h"

#include "ops/pointwise.h"
#include "ops/rounding.h"

namespace strop::aten {
namespace {

using namespace ops;
using Function = std::function<Value(const std::vector<Value>&)>;

constexpr int64_t typical_unknown_size = 128;

Value real(Value x) { return cast(x, DType::float64); }

Function binary(Op op) {
  return [op](const std::vector<Value>& x) { return pointwise(op, x); };
}

Function rounded(Rounding rounding, DType dtype) {
  return [=](const std::vector<Value>& x) { return cast(round(x.at(0), rounding), dtype); };
}

Function of_real(Op op) {
  return [op](const std::vector<Value>& x) { return pointwise(op, {real(x.at(0))}); };
}

/// As Python computes them. The operands have one type.
const std::map<std::string, Function>& functions() {
  using X = const std::vector<Value>&;
  static const std::map<std::string, Function> table{
      {"+", binary(Op::add)},
      {"*", binary(Op::mul)},
      {"min", binary(Op::min)},
      {"max", binary(Op::max)},
      {"<", binary(Op::less)},
      {"<=", binary(Op::less_equal)},
      {"==", binary(Op::equal)},
      {"&", binary(Op::bit_and)},
      {"|", binary(Op::bit_or)},
      {"^", binary(Op::bit_xor)},
      {"not", [](X x) { return logical_not(x.at(0)); }},
      {"abs", [](X x) { return abs(x.at(0)); }},
      {"/", [](X x) { return real(x.at(0)) / real(x.at(1)); }},
      {"//", [](X x) { return quotient(x.at(0), x.at(1), Rounding::down); }},
      {"%", [](X x) { return remainder(x.at(0), x.at(1), Rounding::down); }},
      {"**", [](X x) { return power(x.at(0), x.at(1)); }},
      {"if", [](X x) { return where(cast(x.at(0), DType::boolean), x.at(1), x.at(2)); }},
      {"float", [](X x) { return real(x.at(0)); }},
      {"floor", rounded(Rounding::down, DType::int64)},
      {"ceil", rounded(Rounding::up, DType::int64)},
      {"trunc", rounded(Rounding::to_zero, DType::int64)},
      {"round", rounded(Rounding::to_even, DType::int64)},
      {"sqrt", of_real(Op::sqrt)},
      {"exp", of_real(Op::exp)},
      {"log", of_real(Op::log)},
      {"sin", of_real(Op::sin)},
      {"cos", of_real(Op::cos)},
      {"tanh", of_real(Op::tanh)},
      {"log2", [](X x) { return function("log2", {real(x.at(0))}); }},
  };
  return table;
}

}  // namespace

Expressions::Expressions(control::FlowBuilder& flow, const Json& sizes, bool invents)
    : flow_(flow), invents_(invents) {
  for (const Json& size : sizes)
    given_.push_back(flow.graph.add_size(size.at("name"), size.at("min"), size.at("max"), size.at("hint")));
}

Sym Expressions::size_of(const Json& e) {
  if (e.is_number_integer()) return e.get<int64_t>();
  const std::string op = e.at(0);
  if (op == "size") return given_.at(e.at(1));
  if (op == "found") {
    const std::string name = e.at(1);
    if (invents_ && !is_known(e))
      found.sizes[name] = flow_.graph.add_size(name, 0, largest_size, typical_unknown_size);
    require<Unsupported>(is_known(e), "the size {} is used before any operator gives it", name);
    return found.sizes[name];
  }
  if (op == "read") return flow_.read_size(number_of(e.at(1)));
  if (op == "signed") return flow_.read_integer(number_of(e.at(1)));
  const Sym a = size_of(e.at(1));
  const Sym b = size_of(e.at(2));
  if (op == "+") return a + b;
  if (op == "*") return a * b;
  if (op == "min") return min(a, b);
  if (op == "max") return max(a, b);
  require<Unsupported>(range_of(b).min >= 0, "a size is divided by one that may be negative");
  return op == "//" ? a / b : a % b;
}

Value Expressions::number_of(const Json& e) {
  Graph& graph = flow_.graph;
  const std::string op = e.at(0);
  if (op == "int") return full(graph, {}, index_value(size_of(e.at(1))));
  if (op == "bits")
    return full(graph, {}, literal(DType::float64, std::bit_cast<double>(e.at(1).get<int64_t>())));
  if (op == "item") {
    const std::string name = e.at(1);
    const DType dtype = dtype_named(e.at(2).get<std::string>()).value_or(DType::int64);
    if (invents_ && !is_known(e)) found.items[name] = {&graph, graph.add_input(name, dtype, {}, {})};
    require<Unsupported>(is_known(e), "the number {} is used before any operator gives it", name);
    return cast(found.items[name], dtype);
  }
  std::vector<Value> operands;
  DType common = DType::boolean;
  for (size_t i = 1; i < e.size(); ++i)
    common = std::max(common, operands.emplace_back(number_of(e[i])).dtype());
  for (Value& operand : operands) operand = cast(operand, common);
  return functions().at(op)(operands);
}

bool Expressions::is_known(const Json& e) const {
  if (!e.is_array() || e.empty()) return true;
  if (e[0] == "found") return found.sizes.contains(e.at(1));
  if (e[0] == "item") return found.items.contains(e.at(1));
  return std::ranges::all_of(e, [&](const Json& part) { return is_known(part); });
}

void Expressions::find_in(const Json& shape, Value x) {
  for (int axis = 0; axis < std::min(length(shape), x.rank()); ++axis) {
    const Json& size = shape[axis];
    if (size.is_array() && size[0] == "found") found.sizes.try_emplace(size.at(1), x.size(axis));
  }
}

}  // namespace strop::aten
