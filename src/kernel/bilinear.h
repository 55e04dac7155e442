#pragma once

#include "kernel/builder.h"

// Winograd and Strassen save multiplications in the same way: three transforms around a batch of matrix
// products, one for each position of a transformed tile.
//
//   products[position][tile][column] =
//       Σ_depth inputs[position][tile][depth] × weights[position][depth][column]

namespace strop {

/// One such algorithm: the axes of its products, and its transforms.
struct Bilinear {
  Sym tiles;  ///< how many there are
  Var position;
  Var depth;
  Var column;
  /// Each gives the transformed values by position. It may add parts of them to `first`, as in a Stage.
  std::function<std::vector<Scalar>(const Sym& column, std::vector<Scalar>& first)> weights;
  std::function<std::vector<Scalar>(const Sym& tile, std::vector<Scalar>& first)> inputs;
  /// The inverse transform and the epilogue, as a stage without axes.
  std::function<Stage(const std::vector<Scalar>& products, const Sym& tile)> results;
  Multiplier multiplier{};
  bool weights_are_known = true;    ///< otherwise each call transforms them
  bool tiles_are_adjacent = false;  ///< in the input's memory, where otherwise the steps of the depth are
};

/// Adds the kernels that transform the weights, and that transform, multiply and transform back the tiles.
void build_bilinear(KernelBuilder& builder, const Bilinear& algorithm);

}  // namespace strop
