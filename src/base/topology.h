#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace strop {

/// What some of a machine's logical processors amount to. Where cores differ, as in a hybrid processor, each
/// cache is the smallest, since a schedule must suit whichever core takes a work item. One that Linux does
/// not report is 0.
struct Topology {
  int cores = 0;         ///< physical ones
  int64_t l1_bytes = 0;  ///< of data, for each core that shares it
  int64_t l2_bytes = 0;  ///< for each core that shares it
  int64_t l3_bytes = 0;  ///< the slice that a core can reach
};

/// From sysfs, since cpuinfo and hwloc would be the runtime's only shared dependency. `root` is for tests.
Topology topology_of(std::span<const int> processors, const std::string& root = "");

}  // namespace strop
