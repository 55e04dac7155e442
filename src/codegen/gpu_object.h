#pragma once

#include <string>

#include "base/target.h"

// The text of a GPU's kernel to what its device loads. For CUDA, the first call loads NVRTC. OpenCL's drivers
// take the text as it is.

namespace strop {

/// Throws an Error that names the cause if there is none.
void require_compiler_for(const Gpu& gpu);

std::string gpu_object(const std::string& text);

/// Names what would compile it, as part of a cache key.
std::string gpu_compiler_of(const std::string& text);

/// Of CUDA C, with the report of `ptxas` on its registers and spills as a comment.
std::string ptx_of(const std::string& text);

}  // namespace strop
