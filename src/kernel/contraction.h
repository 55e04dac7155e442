#pragma once

#include "kernel/kernel.h"

namespace strop {

/// A sum of products seen as a batch of matrix products, by which factor uses which axis. Axes of extent 1
/// are left out.
struct Contraction {
  Scalar a{};                ///< the A operand, which does not use the column
  Scalar b;                  ///< the B operand, which does not use the rows and is packed
  std::vector<Var> batch{};  ///< all other axes that `b` uses
  std::vector<Var> rows{};
  Var column;
  std::vector<Var> depth;
  bool b_is_constant = false;  ///< so it is packed once, when the program is prepared
  Multiplier multiplier{};
  Scalar of_block{};  ///< as in a Stage, as is the next
  Scalar saturates{};
};

/// Nothing if the stage is no sum of products that a multiplier takes, has no axis to serve as the column, as
/// a depthwise convolution has not, or would pack a factor on each call for one row. `constants` says which
/// tensors are constant, and so computed when the program is prepared.
std::optional<Contraction> as_contraction(const Stage& stage, const std::vector<bool>& constants);

/// The B operand at a column, which is zero beyond the last.
Scalar padded_b(const Contraction& sum, const Sym& column);

/// Whether its indices depend on a size, such as the step of a loop.
bool is_moved_by_sizes(const Scalar& factor);

/// Whether work items can pack the B operand for themselves, which is of use only if each call must pack it.
bool may_stream(const Contraction& sum);

}  // namespace strop
