#pragma once

#include "ir/bounds.h"
#include "lower/gpu_block.h"

namespace strop {

/// One factor of a Contract on its way through shared memory, a block of the depth at a time. Where it is a
/// plain tensor the device copies it by itself. Otherwise it goes through registers, with any prologue.
class StagedFactor {
 public:
  enum class Side : uint8_t { left, right };

  /// `factor` is in terms of its `axis`, which is the row or the column, and of `step`.
  StagedFactor(Block& block, const BlockTile& tile, Side side, const Scalar& factor, Var axis, Var step);

  /// What one thread has loaded, and where in the tile that belongs.
  struct Piece {
    Sym position;
    Sym step;
    Sym margin;  ///< negative for a thread that has none
    Reg value;
  };
  using Pieces = std::vector<Piece>;

  /// These three fetch a block of the tile that starts at `first` on the axis: the first two through
  /// registers, or else the third. Loading may come before its buffer is free, and for a block that there is
  /// not.
  Pieces load_pieces(const Sym& first, const Sym& block);
  void store(const Sym& block, const Pieces& pieces);
  void start_copies(const Sym& first, const Sym& block);

  /// For tensor cores, a `line` is a row as it lies in shared memory.
  Reg read(const Sym& block, const Sym& line, const Sym& step);
  /// This thread's four words of 16 lines, and of `steps_of_a_fragment` steps, in the order that tensor cores
  /// take them. The whole warp reads together.
  Reg read_fragment(const Sym& block, const Sym& first_line, const Sym& first_step);
  int steps_of_a_fragment() const { return 2 * widest_gpu_access / tile_.element_bytes; }

  DType dtype() const { return factor_->dtype; }
  bool is_widened() const { return is_half(unwidened(factor_)->dtype); }

 private:
  /// A vector of the tile.
  struct Run {
    Sym position;
    Sym step;
    Sym margin;
    Scalar elements;  ///< with zeros outside the factor
  };
  std::vector<Run> runs(const Sym& first, const Sym& block, const Var& lane, bool exists) const;
  std::optional<Var> copied_lanes() const;
  void copy(const Run& run, const Sym& block, const Var& lane);
  Sym line_of(const Sym& position) const;
  Sym offset_of(const Sym& block, const Sym& line, const Sym& step) const;

  Block& block_;
  Emitter& emitter_;
  BlockTile tile_;
  Side side_;
  Scalar factor_;
  Var axis_;
  Var step_;
  int extent_;  // of the tile along the axis
  int buffer_;
  bool runs_along_depth_;      // in the device's memory, and so do the vectors that are fetched
  std::optional<Var> copied_;  // the elements of one copy, if the device makes them
};

}  // namespace strop
