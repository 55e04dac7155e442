#pragma once

#include <map>
#include <variant>

#include "ops/ops.h"

namespace strop::aten {

using ops::Value;

/// None, a tensor, an integer that may be symbolic, a boolean, a float, a string or a list.
struct Argument {
  std::variant<std::monostate, Value, Sym, bool, double, std::string, std::vector<Argument>> value;
};

struct TensorType {
  DType dtype = DType::float32;
  Shape shape;
};

/// One use of an operator, with every argument under its name in the schema.
struct Call {
  Graph& graph;
  std::map<std::string, Argument, std::less<>> arguments;
  TensorType result;  ///< of the first result, as PyTorch inferred it

  bool has(std::string_view name) const;
  Value tensor(std::string_view name) const;
  std::optional<Value> optional_tensor(std::string_view name) const;
  /// A list, in which None stays empty.
  std::vector<std::optional<Value>> tensors(std::string_view name) const;
  /// A tensor or a Python number, in the given type.
  Value operand(std::string_view name, DType dtype) const;
  Value operand(std::string_view name) const { return operand(name, result.dtype); }
  DType dtype_of(std::string_view name) const;
  Sym size(std::string_view name) const;
  /// A list, or one integer as a list.
  Shape sizes(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;
  const std::string& text(std::string_view name) const;

 private:
  const Argument& at(std::string_view name) const;
};

/// Gives the leading results of an operator. If the graph uses a later one, the operator is refused.
using Translation = std::function<ops::Values(const Call&)>;

/// By name with overload, without "aten.".
const std::map<std::string, Translation, std::less<>>& translations();

}  // namespace strop::aten
