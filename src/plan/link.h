#pragma once

#include "base/target.h"
#include "kernel/group.h"
#include "runtime/plan.h"

namespace strop {

/// A kernel as machine code, with what it takes to launch it.
struct BuiltKernel {
  std::shared_ptr<const LoadedCode> code;
  std::vector<int> arguments;  ///< its buffers
  Sym work_items;
  Sym scratch_bytes;
  bool prepares = false;
  bool may_leave_loop = false;
};

/// An Implementation as machine code. Equal groups share one.
struct BuiltGroup {
  std::vector<Buffer> buffers;
  std::vector<BuiltKernel> kernels;
};

/// Puts the kernels in order, and gives every buffer its place. `built` has an entry for each group.
Plan link(const Graph& graph, const std::vector<Group>& groups, const std::vector<const BuiltGroup*>& built,
          const Target& target);

}  // namespace strop
