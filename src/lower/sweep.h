#pragma once

#include "lower/point.h"

// Loops that cover a stage's axes with vectors, several at a time. Those of one step are emitted side by
// side, because a processor looks only a few dozen instructions ahead, and one exponential is a chain of
// twenty.

namespace strop {

/// A vector of points.
struct Spot {
  Substitution axes;
  Predicate predicate{};
};
using Spots = std::vector<Spot>;

using SweepBody = std::function<Regs(const Spots& spots, const Regs& carried)>;

/// Covers `count` values of `axis` from `start` with at most `together` vectors a step, for each of `outer`.
/// The last vector is masked.
Regs sweep(Emitter& emitter, const Spots& outer, const Var& axis, const Sym& start, const Sym& count,
           int together, const Regs& initial, const SweepBody& body);

/// The most that one step takes of the last axis, in vectors, and of the axis before it.
struct Footprint {
  int rows = 1;
  int vectors = 1;
};

/// Loops over `axes`, with the last that is longer than 1 vectorised.
void for_each_spot(Emitter& emitter, const std::vector<Var>& axes, Footprint footprint,
                   const std::function<void(const Spots&)>& body);

/// How many vectors of an expression of this cost to compute side by side.
int vectors_together(int cost, const Target& target);

/// Makes the stage's stores at each spot. `sums` are their accumulators, if it has a term.
void finish_spots(Emitter& emitter, const Stage& stage, const Spots& spots, const Regs& sums = {});

}  // namespace strop
