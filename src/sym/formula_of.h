#pragma once

#include "runtime/formula.h"
#include "sym/sym.h"

namespace strop {

/// `e`, which uses only sizes, in the form that the runtime evaluates.
Formula formula_of(const Sym& e);

}  // namespace strop
