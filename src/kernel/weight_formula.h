#pragma once

#include "kernel/contraction.h"

// Weights stay as narrow in their panels as they came. A float32 weight that is cast(half), or
// (code - zero) × scale, is packed as those parts, and a tile computes it from them in registers.

namespace strop {

constexpr int64_t nibbles_of_a_word = 8;

/// What packing makes of a contraction's B operand, for one step of its multiplier and one column.
struct PanelCost {
  double bytes = sizeof(float);
  int operations = 0;  ///< that turn a packed vector into one that the multiplier takes
  int parts = 1;       ///< vectors that are read
};

PanelCost panel_cost(const Contraction& sum);

/// Whether it multiplies floats by weights that vary along the last axis of its depth.
bool has_formula(const Contraction& sum);

/// `x` in the narrowest type that holds it.
Scalar narrowest(const Scalar& x);

/// Decides which parts of a weight are packed, by how they vary along the last axis of the depth.
class WeightFormula {
 public:
  explicit WeightFormula(Var axis) : axis_(std::move(axis)) {}

  /// For how many steps in a row `x` stays the same.
  int64_t block_of(const Scalar& x) const;
  /// Whether `x` changes at each step and fits in four bits, so that eight steps are packed into a word.
  bool takes_nibbles(const Scalar& x) const;
  /// Whether the operands of `x`, which lies `depth` levels down in the weight, take fewer bytes than it
  /// does.
  bool is_computed(const Scalar& x, int depth) const;
  /// The lower of the two costs: packing `x`, or computing it.
  PanelCost cost(const Scalar& x, int depth) const;

 private:
  PanelCost cost_as_part(const Scalar& x) const;
  PanelCost cost_of_operands(const Scalar& x, int depth) const;

  Var axis_;
};

}  // namespace strop
