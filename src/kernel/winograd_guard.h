#pragma once

#include "kernel/bilinear.h"

// Winograd mixes values that the definition keeps apart, so each result of a tile has the rounding error of
// the tile's largest, and one NaN spoils them all. Its transforms also have fractions where the definition
// may be exact. So a tile of a panel is summed again, by the definition, in any of three cases:
//
//   Σ_column min |result| < Σ_column max |result| / 512, or either side is not finite;
//   a filter that has zero weights has a result that may be only rounding;
//   the panel has a filter of whole numbers, or of multiples of one value.
//
// The first finds windows of zeros, no-data values and NaN by what they do, whatever the weights are. In a
// weight gradient, its maximum is over the terms of the inverse transform too.

namespace strop {

/// What a work item computes for one panel.
struct TilesOfPanel {
  Blocks tiles;
  Var column;  ///< within the panel
  Sym first_column;
};

/// Adds the guard to a kernel whose last stage transforms back, and so has `sums` for each tile and column.
void guard_winograd(KernelBuilder& builder, const Bilinear& algorithm, const TilesOfPanel& panel,
                    const std::vector<Scalar>& products, const std::vector<Scalar>& sums, Kernel& kernel);

}  // namespace strop
