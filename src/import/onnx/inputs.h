#pragma once

#include "import/onnx/importer.h"

namespace strop::onnx {

/// Adds the inputs that have no initializer, with one symbolic size for each name of a dimension.
std::map<std::string, ops::Value> add_inputs(Graph& graph, const Model& model, const ImportOptions& options);

}  // namespace strop::onnx
