#pragma once

#include "lower/lower.h"

namespace strop {

/// A kernel that takes `buffers`, as CUDA C or OpenCL C. Its first line is a GpuHeader.
std::string gpu_text(const LoweredKernel& kernel, int buffers, const Target& target);

}  // namespace strop
