#pragma once

#include <string>

namespace strop::onnx {

/// The file that a model names as the `location` of external data. Throws an Error if there is none, or if a
/// model could read a file with it that is not its own.
///
/// Once its links are followed, the file must lie in the model's folder, in a folder that the model's own
/// link leads into, or in the store of the Hugging Face cache that holds the model.
std::string external_data_path(const std::string& model_path, const std::string& location);

}  // namespace strop::onnx
