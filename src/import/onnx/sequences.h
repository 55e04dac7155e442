#pragma once

#include "import/onnx/call.h"

namespace strop::onnx {

// These add an action to the flow where the importer does not know the answer.

Sym length_of(const Call& c, const Sequence& sequence);
Value element_of(const Call& c, const Sequence& sequence, const Sym& position);

/// Along `axis`, which is a new one if `stacks`. `size` is the result's along it, where that is known.
Value joined_sequence(const Call& c, const Sequence& sequence, int64_t axis, bool stacks,
                      std::optional<Sym> size = {});

}  // namespace strop::onnx
