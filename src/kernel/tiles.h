#pragma once

#include "base/target.h"
#include "ir/graph.h"

// The arithmetic of register tiles, which the Contract emitter follows and the cost model predicts.

namespace strop {

/// Rounding makes a longer sum drift, unless it is taken in blocks.
constexpr int longest_unblocked_sum = 4096;

/// The most rows that a tile of this many vectors can have without spilling a register, if a step
/// needs `temporaries` beside its factors.
int most_tile_rows(int vectors, const Target& target, int temporaries = 0);

/// The most sums that the register tile of a Reduce may have. The other registers hold its operands.
inline int most_loop_sums(const Target& target) { return target.registers * 3 / 4; }

/// Rows covered by `whole` tiles of the full height, then by `short_count` lower ones.
struct RowCover {
  Sym whole;
  int short_rows = 1;
  Sym short_count;
  bool exact = true;  ///< otherwise the last tile may overhang
};

/// A fixed count is covered exactly, by tiles as even as they can be: 49 rows are 4 × 6 + 5 × 5, and not
/// 8 × 6 + 1. What whole tiles leave of a dynamic count is covered by tiles of half the height.
RowCover cover_rows(const Sym& rows, int tile_rows);

/// The same, but what whole tiles leave of a dynamic count is covered row by row.
RowCover cover_rows_exactly(const Sym& rows, int tile_rows);

/// A sum's axes cut into blocks: one value of each axis before `axis`, `size` values of it, and all of the
/// rest.
struct DepthSplit {
  Shape extents;
  int axis = 0;
  Sym size;
  Sym count = 1;  ///< of blocks
};

/// Blocks of about `steps` steps; one block if that is 0. A dynamic axis is cut only if its hint is that
/// long.
DepthSplit split_depth(const std::vector<Var>& depth, int steps);

/// For each axis, where one block starts and how far it goes.
struct DepthBlock {
  std::vector<Sym> starts;
  Shape extents;
};

/// The extents that no block exceeds.
Shape largest_block(const DepthSplit& split);
DepthBlock block_of(const DepthSplit& split, const Sym& number);

}  // namespace strop
