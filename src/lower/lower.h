#pragma once

#include <map>

#include "base/target.h"
#include "kernel/kernel.h"
#include "lower/loop_ir.h"

namespace strop {

struct LoweredKernel {
  LoopFunction function;  ///< runs one work item
  Sym work_items;
  Sym scratch_bytes;  ///< of one work item
  int threads = 0;    ///< on a GPU, that run the function together
  int64_t shared_bytes = 0;
  std::map<int, int64_t> weights{};  ///< by argument, the bytes that are worth fetching before it starts
};

/// The loop IR of a kernel, for a processor or a GPU.
LoweredKernel lower(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target);

/// Throws an Error if the kernel needs more threads or shared memory than the device has.
LoweredKernel lower_for_gpu(const Kernel& kernel, const std::vector<Buffer>& buffers, const Target& target);

}  // namespace strop
