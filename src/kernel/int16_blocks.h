#pragma once

#include "kernel/builder.h"

// Floats as blocks of int16, each with a scale, so that a tile's inner loop only multiplies and adds pairs.
//
// A long block's scale holds the L2 norm of its codes to 2^15 for data, and to 2^16 for weights. By
// Cauchy-Schwarz, their products then sum to less than 2^31, and so does each part of that sum. A short block
// meets weights of at most eight bits, so its scale need only span its largest value.

namespace strop {

constexpr Multiplier int16_pairs{Multiplier::Kind::vpmaddwd, DType::int16, DType::int16, DType::int32, 2};

/// With fewer terms, scaling a long block would take as long as its products save.
constexpr int64_t shortest_long_block = 32;

/// An axis of a sum, cut into equal blocks of an even size. Zeros fill the last.
struct DepthBlocks {
  Var axis;
  Var block;
  Var pair;  ///< within a block

  int64_t size() const { return 2 * pair.extent.constant(); }
  /// `x`, which uses the axis, at a place of a block.
  Scalar at(const Scalar& x, const Sym& within) const;
};

/// The size of the long blocks into which a sum of this many terms is cut.
int64_t long_block_size(int64_t terms, int64_t longest);
DepthBlocks blocks_of(KernelBuilder& builder, const Var& axis, int64_t size);
DepthBlocks long_blocks_of(KernelBuilder& builder, const Var& axis);

enum class BlockKind : uint8_t { short_block, short_with_total, long_block };

/// Rows of data as int16. A block that cannot be converted, as one that is not finite, has NaN for its scale.
class Int16Rows {
 public:
  Int16Rows(KernelBuilder& builder, DepthBlocks blocks, const Sym& rows, BlockKind kind, Storage storage);

  /// For each point of `axes`, they convert `x` into that `row`. The last axis must go from row to row.
  std::vector<Stage> stages(std::vector<Var> axes, const Sym& row, const Scalar& x) const;
  /// Adds a kernel that converts all rows, of which `x` is the one numbered `row`.
  void add_kernel(const Var& row, const Scalar& x) const;

  /// These load by the variables of the blocks.
  Scalar word(const Sym& row) const;
  Scalar scale(const Sym& row) const { return load(scales_, DType::float32, {place(row)}); }
  Scalar total(const Sym& row) const { return load(sums_, DType::float32, {place(row)}); }

 private:
  Sym place(const Sym& row) const { return row * blocks_.block.extent + blocks_.block; }

  KernelBuilder& builder_;
  DepthBlocks blocks_;
  BlockKind kind_;
  int codes_;
  int scales_;
  int inverses_;
  int sums_;  // what each block's scale follows from, and afterwards its total
};

/// A B operand as integers. These load from panels, by the variables of the blocks and any taps.
struct BlockWeights {
  DepthBlocks blocks;
  Multiplier multiplier = int16_pairs;
  std::vector<Var> within;  ///< the axes that go through a block's pairs
  Scalar word;              ///< by those
  Scalar scale;
  Scalar offset = real_number(0);
  Scalar value{};  ///< the weight as the model computes it, with an accumulator for its code
};

/// Adds the kernels that find how large the constant weights are for each of `axes`, which are some of the
/// sum's depth, as a factor up to 1. Moving that from the weights to the data changes no product. But a huge
/// value with tiny weights, or the other way round, then no longer coarsens its block.
Scalar add_channel_scales(KernelBuilder& builder, const Contraction& sum, const std::vector<Var>& axes);

/// Adds the kernels that pack `sum.b`, which is constant, in long blocks of its last axis.
BlockWeights in_long_blocks(KernelBuilder& builder, Contraction sum);

}  // namespace strop
