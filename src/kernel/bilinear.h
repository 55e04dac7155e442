#pragma once

#include "kernel/builder.h"

// The shape of Winograd's algorithm: three transforms around a batch of matrix products, one for each
// position of a transformed tile.
//
//   products[position][tile][column] =
//       Σ_depth inputs[position][tile][depth] × weights[position][depth][column]

namespace strop {

/// One form of it: the axes of its products, and its transforms.
struct Bilinear {
  Contraction sum;  ///< that it computes
  Store epilogue;
  Sym tiles;  ///< how many there are
  int side;   ///< of the square of results in one
  Var position;
  Var depth;
  /// Each gives the transformed values by position. It may add parts of them to `first`, as in a Stage.
  std::function<std::vector<Scalar>(const Sym& column, std::vector<Scalar>& first)> weights;
  std::function<std::vector<Scalar>(const Sym& tile, std::vector<Scalar>& first)> inputs;
  /// The inverse transform, which gives a tile's sums.
  std::function<std::vector<Scalar>(const std::vector<Scalar>& products, std::vector<Scalar>& first)> results;
  /// The row axes of `sum` at one of a tile's results. The last two may overhang.
  std::function<Substitution(const Sym& tile, const Sym& result)> locate;
  std::vector<Scalar>
      taps{};  ///< the nine weights at each depth and column, unless it is the weight gradient
  Multiplier multiplier{};
  /// It is the weight gradient. Then its B operand is no filter, and in the input's memory the
  /// tiles are adjacent, where otherwise the steps of the depth are.
  bool is_weight_gradient = false;
};

/// The last tiles overhang: these conditions hold where the two axes, the last of `values`, are in range.
std::vector<Sym> in_range(const Substitution& values);

/// Adds the kernels that transform the weights, and that transform, multiply and transform back the tiles.
void build_bilinear(KernelBuilder& builder, const Bilinear& algorithm);

}  // namespace strop
