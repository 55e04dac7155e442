#pragma once

#include "kernel/builder.h"

// Weights stay as narrow in their panels as they came. A float32 weight that is cast(half), or
// (code - zero) × scale, is packed as those parts, and the tile computes it from them in registers.

namespace strop {

/// What packing makes of a contraction's right factor, for one step of its multiplier and one column.
struct PanelCost {
  double bytes = sizeof(float);
  int operations = 0;  ///< that turn a packed vector into one that the multiplier takes
  int parts = 1;       ///< vectors that are read
};

PanelCost panel_cost(const Contraction& sum);

/// Adds the kernels that pack the right factor, and returns the same sum over their panels.
Contraction with_panels(KernelBuilder& builder, Contraction sum);

}  // namespace strop
