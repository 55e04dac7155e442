#pragma once

#include "import/onnx/tensors.h"

namespace strop::onnx {

/// A shape for some of a model's inputs, by name.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

struct ImportOptions {
  InputShapes fixed;     ///< makes named dimensions constant, wherever they appear
  InputShapes examples;  ///< gives the hints of those that stay symbolic
};

struct Imported {
  Graph graph;
  Weights weights;
};

/// Errors begin with the path. If operators are missing, one Unsupported error lists them all.
Imported import_file(const std::string& path, const ImportOptions& options);

/// The weights point into `bytes`, which must outlive them.
Imported import_bytes(std::string_view bytes, const ImportOptions& options);

}  // namespace strop::onnx
