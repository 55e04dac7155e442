#pragma once

#include "kernel/builder.h"

// Floats as blocks of int16, each with a scale. A long block's is max(norm / 46000, largest / 32767), with
// its L2 norm. By Cauchy-Schwarz, the products of two such blocks then sum to less than 2^31, and so does
// each part of that sum. So a tile's inner loop only multiplies and adds pairs.

namespace strop {

constexpr Multiplier int16_pairs{Multiplier::Kind::vpmaddwd, DType::int16, DType::int16, DType::int32, 2};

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
int64_t long_block_size(int64_t terms);
DepthBlocks blocks_of(KernelBuilder& builder, const Var& axis, int64_t size);

/// What else a block's scale must allow for, or its stages give.
enum class BlockKind : uint8_t { plain, with_totals, bounded_norm };

/// Rows of an A operand as int16.
class Int16Rows {
 public:
  Int16Rows(KernelBuilder& builder, DepthBlocks blocks, const Sym& rows, BlockKind kind, Storage storage);

  /// For each point of `axes`, they convert `x` into that `row`.
  std::vector<Stage> stages(std::vector<Var> axes, const Sym& row, const Scalar& x) const;
  /// Adds a kernel that converts all rows, of which `x` is the one numbered `row`.
  void add_kernel(const Var& row, const Scalar& x) const;

  /// These load by the variables of the blocks.
  Scalar word(const Sym& row) const;
  Scalar scale(const Sym& row) const { return load(scales_, DType::float32, {place(row)}); }
  Scalar total(const Sym& row) const { return load(totals_, DType::float32, {place(row)}); }

 private:
  Sym place(const Sym& row) const { return row * blocks_.block.extent + blocks_.block; }

  KernelBuilder& builder_;
  DepthBlocks blocks_;
  BlockKind kind_;
  int codes_;
  int scales_;
  int totals_;
};

/// Loads from panels, by the variables of the blocks.
struct Int16Panels {
  Scalar word;
  Scalar scale;
};

/// Adds the kernels that pack `sum.b`, which is constant, in long blocks of its last axis.
Int16Panels add_int16_panels(KernelBuilder& builder, Contraction sum, const DepthBlocks& blocks);

/// One of the two signed codes, of `bits` each, in the low bits of a word.
Scalar code_in(const Scalar& word, int bits, const Sym& half);

}  // namespace strop
