#pragma once

#include <vector>

#include "ir/scalar.h"

namespace strop {

using Matrix = std::vector<std::vector<double>>;

/// F(tile, 3) gives `tile` results of a 3-tap filter g over data d from tile + 2 products:
/// results = output × ((filter × g) ⊙ (input × d)).
struct ToomCook {
  Matrix input;
  Matrix filter;
  Matrix output;
};

/// Larger tiles lose too much of float32's accuracy.
constexpr int largest_winograd_tile = 4;

ToomCook toom_cook(int tile);
/// F(2, 3) with its filter doubled, so that all its weights are whole. A square's results are then 4 times
/// too large, and its transformed data and filter are at most 4 and 9 times what they were.
ToomCook whole_toom_cook();

Matrix transposed(const Matrix& matrix);

/// matrix × square × matrixᵀ, both row-major. `halfway` receives matrix × square, a column at a time.
std::vector<Scalar> transform_square(const Matrix& matrix, const std::vector<Scalar>& square,
                                     std::vector<Scalar>& halfway);

}  // namespace strop
