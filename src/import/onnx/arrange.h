#pragma once

#include "import/onnx/model.h"

namespace strop::onnx {

/// Puts the nodes of every graph and function in order of dependence, and drops those that no output needs.
/// Throws an Error for a cycle, and for a name that is undefined or defined twice.
void arrange(Model& model);

}  // namespace strop::onnx
