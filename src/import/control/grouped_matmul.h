#pragma once

#include "import/control/flow_builder.h"

namespace strop::control {

/// The rows of x up to ends[g] that follow those of group g - 1, times the matrix of group g, as a mixture of
/// experts needs it. Rows after the last group give zeros.
Value grouped_matmul(FlowBuilder& flow, Value x, Value ends,
                     const std::function<Value(const Sym& group)>& matrix_of);

}  // namespace strop::control
