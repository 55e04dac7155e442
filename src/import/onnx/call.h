#pragma once

#include "import/onnx/model.h"
#include "ops/ops.h"

namespace strop::onnx {

using ops::Value;

/// One node of a model, with its inputs resolved.
struct Call {
  Graph& graph;
  const Operation& operation;
  int64_t opset;
  std::vector<std::optional<Value>> inputs;
  std::function<Value(const Tensor&)> add_tensor;

  Value input(size_t position) const;
  std::optional<Value> optional_input(size_t position) const;
  std::vector<Value> all_inputs() const;

  const Attribute* attribute(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> absent = std::nullopt) const;
  double real(std::string_view name, double absent) const;
  std::string text(std::string_view name, const std::string& absent) const;

  /// An input whose values follow from constants and sizes.
  Shape sizes(size_t position) const;
  Scalar scalar(size_t position) const;
  /// A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<Shape> sizes(std::string_view name, size_t position = SIZE_MAX) const;
  std::optional<std::vector<int64_t>> integers(std::string_view name, size_t position = SIZE_MAX) const;
};

using Translation = std::function<ops::Values(const Call&)>;

/// By operator type, in the default domain.
const std::map<std::string, Translation, std::less<>>& translations();

}  // namespace strop::onnx
