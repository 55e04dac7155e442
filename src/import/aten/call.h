#pragma once

#include <map>
#include <variant>

#include "import/control/flow_builder.h"
#include "ops/ops.h"

namespace strop::aten {

using ops::Value;

/// A Python number whose value arrives with each call.
struct LateNumber {
  Value value;
};

/// Imports a graph into the open block, and gives its results.
using Subgraph = std::function<std::vector<Value>(const std::vector<Value>& arguments)>;

/// None, a tensor, an integer that may be symbolic, a boolean, a float, a string, a graph or a list.
struct Argument {
  std::variant<std::monostate, Value, LateNumber, Sym, bool, double, std::string, Subgraph,
               std::vector<Argument>>
      value;
};

struct TensorType {
  DType dtype = DType::float32;
  Shape shape;
};

/// One use of an operator, with every argument under its name in the schema.
struct Call {
  Graph& graph;
  control::FlowBuilder& flow;
  const std::set<int>& written;  ///< the inputs that the graph gives new values for
  std::map<std::string, Argument, std::less<>> arguments;
  TensorType
      result;  ///< of the first result, as PyTorch inferred it; with no shape if this operator finds that

  bool has(std::string_view name) const;
  Value tensor(std::string_view name) const;
  /// A list, in which None stays empty.
  std::vector<std::optional<Value>> tensors(std::string_view name) const;
  /// A list of tensors, in which a number is one with no axes.
  std::vector<Value> operands(std::string_view name) const;
  const Subgraph& graph_named(std::string_view name) const;
  /// A float tensor in the type that arithmetic on it is done in.
  Value wide(std::string_view name) const;
  std::optional<Value> optional_wide(std::string_view name) const;
  /// With one axis if it has none, since PyTorch lets such a tensor be sorted or indexed along axis 0.
  Value with_axis(std::string_view name) const;
  /// A tensor or a Python number, in the given type.
  Value operand(std::string_view name, DType dtype) const;
  /// In the result's type, but widened if that is a half type. A Python number or a tensor without axes
  /// does not pass through the half type.
  Value operand(std::string_view name) const;
  /// The same, but everything is rounded to the half type before it is widened.
  Value rounded_operand(std::string_view name) const;
  /// Whether the argument's value is only known when the program runs, as a tensor's is.
  bool varies(std::string_view name) const;
  /// The type that PyTorch compares these two operands in.
  DType promoted(std::string_view first, std::string_view second) const;
  ops::RandomSource random_source() const { return {tensor("seed"), integer("stream")}; }
  /// For the operators of `ops/counted.h`.
  ops::ReadSize size_reader() const {
    return [this](Value count, int64_t most) { return flow.read_size(count, most); };
  }
  Sym size(std::string_view name) const;
  /// A list, or one integer as a list.
  Shape sizes(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name) const;
  double real(std::string_view name) const;
  std::optional<double> optional_real(std::string_view name) const;
  bool flag(std::string_view name) const;
  const std::string& text(std::string_view name) const;

 private:
  const Argument& at(std::string_view name) const;
};

}  // namespace strop::aten
