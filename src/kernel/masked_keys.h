#pragma once

#include "kernel/builder.h"

// Attention that skips the keys which its mask hides. The mask is read, so it makes no difference whether it
// is a condition on indices, a constant, an input, or built by the model from positions and padding.

namespace strop {

/// How a group of rows is cut: into work items, and those into steps.
struct RowLoops {
  std::vector<Var> outer;
  Var row;
  Blocks work_items;
  Blocks steps;

  Sym position() const { return work_items.size * work_items.block + steps.position; }
};

/// The B operand of the kernel's stage number `user`.
struct PackedMatrix {
  std::optional<Stage> packing;  ///< once for each work item, unless it lies in panels already
  int user = 0;
};

/// If masked keys provably add nothing to the group's result, this adds a kernel that finds each row's first
/// and last unmasked key, and narrows the stages and the packing to the panels that those span. `kernel` has
/// the group's stages. Returns the stages that must run before the packing.
std::vector<Stage> skip_masked_keys(KernelBuilder& builder, const RowLoops& loops, Kernel& kernel,
                                    std::vector<PackedMatrix>& matrices);

}  // namespace strop
