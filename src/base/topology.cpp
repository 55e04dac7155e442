#include "base/topology.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <fstream>
#include <set>

namespace strop {
namespace {

template <class Value>
Value read(const std::string& path) {
  Value value{};
  std::ifstream(path) >> value;
  return value;
}

/// Of a mask such as "00ff,0000000f". At least 1.
int processors_in(const std::string& mask) {
  int count = 0;
  for (const char digit : mask)
    count += digit == ',' ? 0 : std::popcount(std::stoul(std::string{digit}, nullptr, 16));
  return std::max(count, 1);
}

}  // namespace

Topology topology_of(std::span<const int> processors, const std::string& root) {
  Topology topology;
  const std::array sizes{&topology.l1_bytes, &topology.l2_bytes, &topology.l3_bytes};
  std::set<std::string> cores;
  for (const int processor : processors) {
    const std::string folder = fmt::format("{}/sys/devices/system/cpu/cpu{}/", root, processor);
    const auto siblings = read<std::string>(folder + "topology/thread_siblings");
    if (!siblings.empty() && !cores.insert(siblings).second) continue;
    ++topology.cores;
    for (int index = 0;; ++index) {
      const std::string cache = fmt::format("{}cache/index{}/", folder, index);
      const auto level = read<size_t>(cache + "level");
      if (level == 0 || level > sizes.size()) break;
      if (read<std::string>(cache + "type") == "Instruction") continue;
      int64_t bytes = read<int64_t>(cache + "size") << 10;
      if (level < sizes.size())
        bytes /=
            std::max(processors_in(read<std::string>(cache + "shared_cpu_map")) / processors_in(siblings), 1);
      int64_t& least = *sizes.at(level - 1);
      if (bytes > 0 && (least == 0 || bytes < least)) least = bytes;
    }
  }
  return topology;
}

}  // namespace strop
