#pragma once

#include "import/onnx/call.h"

namespace strop::onnx {

// These add an action to the flow where the importer does not know the answer.

Sym length_of(const Call& c, const Sequence& sequence);
Value element_of(const Call& c, const Sequence& sequence, const Sym& position);

}  // namespace strop::onnx
