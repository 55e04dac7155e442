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

const std::array<Level, 7>& levels() {
  static const std::array<Level, 7> table{{
      {"x86-64", 4, 16, {"sse2"}},
      {"x86-64-v2", 4, 16, {"nehalem"}},
      {"x86-64-v3", 8, 16, {"avx2", "core-avx2", "haswell", "skylake", "znver2", "znver3"}},
      {"x86-64-v3+vnni", 8, 16, {"alderlake"}},
      {"x86-64-v4", 16, 32, {"avx512", "skylake-avx512"}},
      {"x86-64-v4+vnni", 16, 32, {"cascadelake", "icelake-server"}},
      {"x86-64-v4+vnni+bf16", 16, 32, {"cooperlake", "sapphirerapids", "znver4", "znver5"}},
  }};
  return table;
}

/// For each level, whether this processor has it.
std::array<bool, 7> host_levels() {
  const bool v2 = __builtin_cpu_supports("x86-64-v2");
  const bool v3 = __builtin_cpu_supports("x86-64-v3");
  const bool v4 = __builtin_cpu_supports("x86-64-v4");
  const bool vnni = v4 && __builtin_cpu_supports("avx512vnni");
  return {true,
          v2,
          v3,
          v3 && __builtin_cpu_supports("avxvnni"),
          v4,
          vnni,
          vnni && __builtin_cpu_supports("avx512bf16")};
}

int level_named(std::string_view name) {
  for (int i = length(levels()) - 1; i >= 0; --i) {
    const Level& level = levels().at(i);
    if (name == "native" ? host_levels().at(i) : level.name == name || contains(level.aliases, name))
      return i;
  }
  const auto spellings = [](const Level& level) {
    return fmt::format("{} ({})", level.name, joined(level.aliases));
  };
  fail("unknown target '{}': choose native, {}", name, join(levels(), spellings));
}

std::string without_extensions(const Level& level) {
  return std::string(level.name.substr(0, level.name.find('+')));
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
  constexpr std::string_view prefix = "emulated-";
  const bool is_emulated = name.starts_with(prefix);
  const Level& level = levels().at(level_named(name.substr(is_emulated ? prefix.size() : 0)));
  const std::string emulator = is_emulated ? without_extensions(levels().at(level_named("native"))) : "";
  return {.isa = without_extensions(level),
          .lanes = level.lanes,
          .registers = level.registers,
          .has_fma = level.lanes > 4,
          .l1_bytes = cache_bytes(0, 32 << 10),
          .l2_bytes = cache_bytes(2, 512 << 10),
          .l3_bytes = cache_bytes(3, 8 << 20),
          .threads = threads > 0 ? threads : available_cores(),
          .has_vnni = level.name.find("+vnni") != std::string_view::npos,
          .has_bf16 = level.name.ends_with("+bf16"),
          .emulator = emulator};
}

std::string name_of(const Target& target) {
  return target.isa + (target.has_vnni ? "+vnni" : "") + (target.has_bf16 ? "+bf16" : "");
}

bool runs_here(const Target& target) {
  return !target.emulator.empty() || host_levels().at(level_named(name_of(target)));
}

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
