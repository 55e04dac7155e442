#include "base/target.h"

#include <ranges>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace strop {
namespace {

using Names = std::vector<std::string_view>;

/// An instruction set that code can be generated for.
struct Level {
  std::string_view name;
  int lanes;
  int registers;
  Names needs;  // its architecture first
  Names aliases;
};

/// Within an architecture, the slowest first.
const std::vector<Level>& levels() {
  static const std::vector<Level> table{
      {"x86-64", 4, 16, {"x86-64"}, {"sse2"}},
      {"x86-64-v2", 4, 16, {"x86-64", "sse4.2"}, {"nehalem"}},
      {"x86-64-v3",
       8,
       16,
       {"x86-64", "avx2"},
       {"avx2", "core-avx2", "haswell", "skylake", "znver2", "znver3"}},
      {"x86-64-v3+vnni", 8, 16, {"x86-64", "avx2", "avxvnni"}, {"alderlake"}},
      {"x86-64-v4", 16, 32, {"x86-64", "avx512"}, {"avx512", "skylake-avx512"}},
      {"x86-64-v4+vnni", 16, 32, {"x86-64", "avx512", "avx512vnni"}, {"cascadelake", "icelake-server"}},
      {"x86-64-v4+vnni+bf16",
       16,
       32,
       {"x86-64", "avx512", "avx512vnni", "avx512bf16"},
       {"cooperlake", "sapphirerapids", "znver4", "znver5"}},
      {"aarch64", 4, 32, {"aarch64"}, {"arm64", "cortex-a53", "cortex-a72"}},
      {"aarch64+dotprod",
       4,
       32,
       {"aarch64", "dotprod"},
       {"cortex-a55", "cortex-a76", "neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2"}},
  };
  return table;
}

/// What the level needs beyond `features`, in words for a message.
Names lacking(const Level& level, const std::vector<std::string>& features) {
  if (!contains(features, level.needs[0]))
    return {level.needs[0] == "aarch64" ? "the Arm architecture" : "the x86-64 architecture"};
  Names names = level.needs;
  std::erase_if(names, [&](std::string_view name) { return contains(features, name); });
  return names;
}

/// "native" is the fastest level that `features` allow.
const Level& level_named(std::string_view name, const std::vector<std::string>& features = host_features()) {
  for (const Level& level : levels() | std::views::reverse) {
    if (name == "native" ? lacking(level, features).empty()
                         : level.name == name || contains(level.aliases, name))
      return level;
  }
  const auto spellings = [](const Level& level) {
    return fmt::format("{} ({})", level.name, joined(level.aliases));
  };
  fail("unknown target '{}': choose native, cuda, opencl, {}", name, join(levels(), spellings));
}

std::string without_extensions(const Level& level) {
  return std::string(level.name.substr(0, level.name.find('+')));
}

/// Published peaks, but for those without VNNI: int16's was measured on Zen 3, and int7's on Zen 5.
/// Intel's processors take four times as long for vdpbf16ps as for a multiply-add of floats, and AMD's no
/// longer. Arm takes four instructions for pairs of int16.
Rates rates_of(const Target& target, bool is_intels) {
  if (target.is_arm()) return target.has_sdot ? Rates{.int8 = 4, .int7 = 4} : Rates();
  Rates rates{.int16 = 1.57, .int8 = 1.57, .int7 = target.isa == "x86-64" ? 1.57 : 2};
  if (target.has_vnni) rates = {.int16 = 2, .int8 = 4, .int7 = 4};
  if (target.has_bf16) rates.bf16 = is_intels ? 0.5 : 2;
  return rates;
}

/// A level stands for the host's processor, and any other name for its own.
bool is_intels(std::string_view name, const Level& level, const Host& host) {
  return contains(level.aliases, name) ? !name.starts_with("znver")
                                       : host.processor.find("Intel") != std::string::npos;
}

}  // namespace

Target make_target(const std::string& name, int threads, const Host& host) {
  require(threads >= 0 && threads <= most_threads, "threads must be from 1 to {}, not {}", most_threads,
          threads);
  constexpr std::string_view prefix = "emulated-";
  const bool is_emulated = name.starts_with(prefix);
  const std::string own = name.substr(is_emulated ? prefix.size() : 0);
  const Level& level = level_named(own, host.features);
  const Host caches = contains(host.features, level.needs[0]) ? host : Host();
  Target target{.isa = without_extensions(level),
                .lanes = level.lanes,
                .registers = level.registers,
                .has_fma = level.lanes > 4 || level.needs[0] == "aarch64",
                .l1_bytes = caches.l1_bytes,
                .l2_bytes = caches.l2_bytes,
                .l3_bytes = caches.l3_bytes,
                .threads = threads > 0 ? threads : host.cores,
                .has_vnni = level.name.find("+vnni") != std::string_view::npos,
                .has_bf16 = level.name.ends_with("+bf16"),
                .has_sdot = level.name.ends_with("+dotprod"),
                .processor = is_emulated || lacking(level, host.features).empty() ? host.processor : "",
                .emulator = is_emulated ? without_extensions(level_named("native")) : ""};
  target.rates = rates_of(target, is_intels(own, level, host));
  return target;
}

std::string name_of(const Target& target) {
  return target.isa + (target.has_vnni ? "+vnni" : "") + (target.has_bf16 ? "+bf16" : "") +
         (target.has_sdot ? "+dotprod" : "");
}

std::string Target::instructions() const { return emulator.empty() ? name_of(*this) : emulator; }

std::string missing_features(std::string_view level, const std::vector<std::string>& features) {
  return joined(lacking(level_named(level), features), " and ");
}

int rank_of_level(std::string_view level) { return static_cast<int>(&level_named(level) - levels().data()); }

bool runs_here(const Target& target) {
  return !target.emulator.empty() || missing_features(name_of(target)).empty();
}

Target preparer_of(Target target, Preparing preparing) {
  if (target.gpu && target.gpu->has_weights) return target;
  if (target.gpu) return make_target(preparing == Preparing::here ? "native" : target.host_level, 0);
  if (preparing == Preparing::here && !runs_here(target))
    target.emulator = without_extensions(level_named("native"));
  return target;
}

}  // namespace strop
