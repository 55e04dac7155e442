#pragma once

#include "lower/point.h"

// Loops that cover a stage's axes with vectors, several at a time. Those of one step are emitted side by
// side, because a processor looks only a few dozen instructions ahead, and one exponential is a chain of
// twenty.

namespace strop {

/// A vector of points.
struct VectorPoint {
  Substitution axes;
  Predicate predicate{};
};
using VectorPoints = std::vector<VectorPoint>;

using SweepBody = std::function<Regs(const VectorPoints& vector_points, const Regs& carried)>;

/// Covers `count` values of `axis` from `start` with at most `together` vectors a step, for each of `outer`.
/// The last vector is masked.
Regs sweep(Emitter& emitter, const VectorPoints& outer, const Var& axis, const Sym& start, const Sym& count,
           int together, const Regs& initial, const SweepBody& body);

/// The most that one step takes of the last axis, in vectors, and of the axis before it.
struct RegisterTile {
  int rows = 1;
  int vectors = 1;
  bool peels_borders =
      false;  ///< the first and the last rows get code of their own, if their number is fixed
};

/// Loops over `axes`, with the last that is longer than 1 vectorised.
void for_each_register_tile(Emitter& emitter, const std::vector<Var>& axes, RegisterTile tile,
                            const std::function<void(const VectorPoints&)>& body);

/// The greatest of a `segment_length` over these vectors, within the reduced axis.
Sym longest_segment(Emitter& emitter, const Stage& stage, const VectorPoints& vector_points);

/// Combines the lanes of a vector.
Reg combine_lanes(LoopBuilder& code, Op combine, Reg x);

/// How many vectors of an expression of this cost to compute side by side.
int vectors_together(int cost, const Target& target);

/// Makes the stage's stores at each vector. `sums` are their accumulators, if it has a term.
void store_tile(Emitter& emitter, const Stage& stage, const VectorPoints& vector_points,
                const Regs& sums = {});

}  // namespace strop
