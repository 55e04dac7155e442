#pragma once

#include <memory>

#include "base/files.h"
#include "import/onnx/model.h"
#include "ops/value.h"

namespace strop::onnx {

/// Throws Unsupported, with the type's name, for a TensorProto.DataType that strop lacks.
DType dtype_of(int64_t element_type);

/// A model's weights by number, and the files and buffers that they point into.
struct Weights {
  std::vector<const void*> data;
  std::map<std::string, std::shared_ptr<const MappedFile>> files;
  std::vector<std::shared_ptr<std::string>> buffers;
};

/// A small tensor becomes a constant, and any other a weight. External data is looked for in `folder`,
/// which a model that came as bytes does not have.
ops::Value add_tensor(Graph& graph, const Tensor& tensor, const std::optional<std::string>& folder,
                      Weights& weights);

}  // namespace strop::onnx
