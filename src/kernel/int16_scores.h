#pragma once

#include "kernel/builder.h"

// Attention's first product, with queries and keys as long blocks of int16. The second stays in floats, since
// converting each probability would cost about what it saves.

namespace strop {

bool suits_int16_scores(const Contraction& sum);

class Int16Scores {
 public:
  /// Turns `sum`, which is that of the stage, into one of integers. Its panels will have this `width`.
  Int16Scores(KernelBuilder& builder, const Stage& stage, Contraction& sum, int width, const Sym& most_rows);

  /// Adds the conversions, and a guard that sums a query's scores in floats if their error could show, or is
  /// not finite.
  void complete(Kernel& kernel) const;

 private:
  std::vector<Stage> for_keys_;
  std::vector<Stage> for_queries_;
  std::vector<Stage> again_;
};

}  // namespace strop
