#pragma once

#include <cstdint>

namespace strop {

/// Why a kernel could not compute its result. It still finishes, without touching wild memory.
enum class Fault : uint8_t { none, index_out_of_range, division_by_zero };

/// A kernel reads padding from this many bytes of zeros, instead of testing each element.
constexpr int64_t zero_region_bytes = 1 << 20;

/// Every generated kernel: runs one of its parallel work items. `sizes` holds the symbolic sizes by number,
/// `scratch` is this thread's own, and `fault` receives a Fault if there is one.
using KernelFunction = void (*)(void* const* buffers, const int64_t* sizes, void* scratch, const void* zeros,
                                int32_t* fault, int64_t work_item);

}  // namespace strop
