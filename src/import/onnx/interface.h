#pragma once

#include "artifact/contents.h"
#include "import/onnx/importer.h"

// What an artifact keeps of an ONNX model's inputs and outputs.

namespace strop::onnx {

Interface interface_of(Source& source);

/// The model's outputs, with the types and sizes that follow from its inputs where the file leaves them open.
std::vector<Declaration> inferred_outputs(Source& source);

/// Of the variant that was just imported for `call`, or for the usual call if that is empty.
std::vector<Expectation> expectations_of(const Source& source, std::span<const Argument> call);

}  // namespace strop::onnx
