#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// How to launch a GPU kernel. It is the first line of its source, as a comment, and of its object, in which
/// a cubin or OpenCL C follows.
///
/// The kernel takes its step's buffers; scratch memory if it `has_scratch`; an int32 for a Fault if it
/// `may_fault`; and the `sizes`. With scratch it then takes the bytes that a block has of it and the count of
/// work items, and any number of blocks share those. Otherwise each work item is a block.
struct GpuHeader {
  std::string instructions;  ///< as a target's
  int threads = 1;
  int64_t shared_bytes = 0;
  bool has_scratch = false;
  bool may_fault = false;
  std::vector<int> sizes{};
};

constexpr const char* gpu_kernel_name = "strop_kernel";

std::string to_string(const GpuHeader& header);

/// Whether a source or an object is a GPU's.
bool is_gpu_code(std::string_view code);
GpuHeader header_of(std::string_view code);
std::string_view after_header(std::string_view code);

}  // namespace strop
