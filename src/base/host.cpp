#include "base/host.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "base/cores.h"
#include "base/fork.h"
#include "base/text.h"
#include "base/topology.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <cpuid.h>
#endif

namespace strop {
namespace {

#ifdef __aarch64__

std::vector<std::string> find_features() {
  std::vector<std::string> features{"aarch64"};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) features.emplace_back("dotprod");
  return features;
}

/// Arm cores have no brand, and a processor may have several kinds of them.
std::string find_name() {
  std::set<std::string> kinds;
  std::ifstream lines("/proc/cpuinfo");
  std::string maker;
  for (std::string line; std::getline(lines, line);) {
    const std::string value = line.substr(line.rfind(' ') + 1);
    if (line.starts_with("CPU implementer")) maker = value;
    if (line.starts_with("CPU part")) kinds.insert(fmt::format("implementer {}, part {}", maker, value));
  }
  return fmt::format("AArch64 ({})", kinds.empty() ? "unknown cores" : joined(kinds, "; "));
}

#else

std::vector<std::string> find_features() {
  std::vector<std::string> features{"x86-64"};
  const auto add = [&](bool is_there, const char* name) {
    if (is_there) features.emplace_back(name);
  };
  add(__builtin_cpu_supports("x86-64-v2"), "sse4.2");
  add(__builtin_cpu_supports("x86-64-v3"), "avx2");
  add(__builtin_cpu_supports("x86-64-v4"), "avx512");
  add(__builtin_cpu_supports("avxvnni"), "avxvnni");
  add(__builtin_cpu_supports("avx512vnni"), "avx512vnni");
  add(__builtin_cpu_supports("avx512bf16"), "avx512bf16");
  return features;
}

std::string find_name() {
  std::array<unsigned, 13> words{};  // twelve of text and a terminator
  for (size_t leaf = 0; leaf < 3; ++leaf) {
    unsigned* out = &words.at(4 * leaf);
    __get_cpuid(0x80000002U + leaf, out, out + 1, out + 2, out + 3);
  }
  std::string brand = reinterpret_cast<const char*>(words.data());
  brand.erase(brand.find_last_not_of(' ') + 1);
  // Leaf 1 has the family and the model, each in a basic and an extended field.
  __get_cpuid(1, words.data(), &words[1], &words[2], &words[3]);
  const unsigned family = ((words[0] >> 8) & 0xF) + ((words[0] >> 20) & 0xFF);
  const unsigned model = ((words[0] >> 4) & 0xF) | ((words[0] >> 12) & 0xF0);
  return fmt::format("{} (family {}, model {})", brand, family, model);
}

#endif

/// Reading it takes milliseconds on a large machine, and the affinity seldom changes.
Topology own_topology() {
  static Renewed<std::mutex> mutex;
  static std::pair<std::vector<int>, Topology> last;
  const std::vector<int> processors = allowed_processors();
  const std::lock_guard lock(mutex.get());
  if (last.first != processors) last = {processors, topology_of(processors)};
  return last.second;
}

}  // namespace

const std::vector<std::string>& host_features() {
  static const std::vector<std::string> features = find_features();
  return features;
}

const std::string& processor_name() {
  static const std::string name = find_name();
  return name;
}

Host this_host() {
  const auto [cores, l1_bytes, l2_bytes, l3_bytes] = own_topology();
  Host host{.processor = processor_name(),
            .features = host_features(),
            .cores = std::clamp(cores, 1, available_cores())};
  if (l1_bytes > 0) host.l1_bytes = l1_bytes;
  if (l2_bytes > 0) host.l2_bytes = l2_bytes;
  if (l3_bytes > 0) host.l3_bytes = l3_bytes;
  return host;
}

}  // namespace strop
