#include "base/target.h"

#include <cpuid.h>

#include <array>
#include <fstream>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace strop {
namespace {

constexpr int most_threads = 1024;

struct Level {
  std::string_view name;
  int lanes;
  int registers;
  std::vector<std::string_view> aliases;
};

const std::array<Level, 4>& levels() {
  static const std::array<Level, 4> table{{
      {"x86-64", 4, 16, {"sse2"}},
      {"x86-64-v2", 4, 16, {"nehalem"}},
      {"x86-64-v3", 8, 16, {"avx2", "core-avx2", "haswell", "skylake", "alderlake", "znver2", "znver3"}},
      {"x86-64-v4",
       16,
       32,
       {"avx512", "skylake-avx512", "cascadelake", "sapphirerapids", "znver4", "znver5"}},
  }};
  return table;
}

int host_level() {
  if (__builtin_cpu_supports("x86-64-v4")) return 3;
  if (__builtin_cpu_supports("x86-64-v3")) return 2;
  return __builtin_cpu_supports("x86-64-v2") ? 1 : 0;
}

int level_named(const std::string& name) {
  if (name == "native") return host_level();
  for (int i = 0; i < length(levels()); ++i) {
    if (levels()[i].name == name || contains(levels()[i].aliases, name)) return i;
  }
  const auto spellings = [](const Level& level) {
    return fmt::format("{} ({})", level.name, joined(level.aliases));
  };
  fail("unknown target '{}': choose native, {}", name, join(levels(), spellings));
}

/// As the kernel reports it. sysconf would give all of a processor's L3 slices, most of them out of reach.
int64_t cache_bytes(int index, int64_t if_unreported) {
  int64_t kibibytes = 0;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", index)) >> kibibytes;
  return kibibytes > 0 ? kibibytes << 10 : if_unreported;
}

}  // namespace

Target make_target(const std::string& name, int threads) {
  require(threads >= 0 && threads <= most_threads, "threads must be from 1 to {}, not {}", most_threads,
          threads);
  const Level& level = levels().at(level_named(name));
  return {.isa = std::string(level.name),
          .lanes = level.lanes,
          .registers = level.registers,
          .has_fma = level.lanes > 4,
          .l1_bytes = cache_bytes(0, 32 << 10),
          .l2_bytes = cache_bytes(2, 512 << 10),
          .l3_bytes = cache_bytes(3, 8 << 20),
          .threads = threads > 0 ? threads : available_cores()};
}

bool runs_here(const Target& target) { return level_named(target.isa) <= host_level(); }

std::string processor_name() {
  std::array<unsigned, 13> words{};  // twelve of text and a terminator
  for (size_t leaf = 0; leaf < 3; ++leaf) {
    unsigned* out = &words.at(4 * leaf);
    __get_cpuid(0x80000002U + leaf, out, out + 1, out + 2, out + 3);
  }
  std::string brand = reinterpret_cast<const char*>(words.data());
  brand.erase(brand.find_last_not_of(' ') + 1);
  __get_cpuid(1, words.data(), &words[1], &words[2], &words[3]);
  const unsigned family = ((words[0] >> 8) & 0xF) + ((words[0] >> 20) & 0xFF);
  const unsigned model = ((words[0] >> 4) & 0xF) | ((words[0] >> 12) & 0xF0);
  return fmt::format("{} (family {}, model {})", brand, family, model);
}

}  // namespace strop
