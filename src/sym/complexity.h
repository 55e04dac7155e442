#pragma once

#include "sym/sym.h"

// Keeping expressions small, however long the chain of operators that made them.

namespace strop {

/// Whether they have more than `limit` atoms when written out. That takes no more than `limit` steps.
bool has_more_atoms(const std::vector<Sym>& expressions, int limit);

/// The same value, with nested minima and maxima of constants, and the offsets and constant divisors between
/// them, joined into max(min(x, high), low). The size after any chain of slices such as x[1:] has that form.
Sym with_one_clamp(const Sym& e);

}  // namespace strop
