#pragma once

#include "sym/sym.h"

namespace strop {

/// A temporary buffer, from the step that writes it to the last that reads it.
struct Lifetime {
  Sym bytes;
  int first = 0;
  int last = 0;
};

/// A slot for each buffer, such that buffers which are live together never share one. `lifetimes` are in
/// order of their first step. A slot is as large as its largest buffer turns out to be, so one assignment
/// serves all sizes.
std::vector<int> assign_slots(const std::vector<Lifetime>& lifetimes);

}  // namespace strop
