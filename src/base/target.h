#pragma once

#include <cstdint>
#include <string>

#include "base/cores.h"

namespace strop {

/// What the compiler knows of the processor that will run its code.
struct Target {
  std::string isa;  ///< "x86-64", "x86-64-v2", "x86-64-v3" (AVX2) or "x86-64-v4" (AVX-512)
  int lanes = 4;    ///< float32 values in a vector register
  int registers = 16;
  bool has_fma = false;
  int64_t l1_bytes = 0;  ///< data cache of one core
  int64_t l2_bytes = 0;  ///< of one core
  int64_t l3_bytes = 0;  ///< shared
  int threads = 1;
  bool has_vnni = false;  ///< AVX-512 VNNI, or at level 3 AVX-VNNI
  bool has_bf16 = false;  ///< AVX-512 BF16
  /// If not empty, the level whose instructions stand in for the target's, so that tests can run any target.
  std::string emulator{};
};

/// `name` is "native", a level such as "x86-64-v3" or "x86-64-v4+vnni+bf16", or a processor such as "znver4".
/// With "emulated-" before it, this processor's instructions stand in. Caches are this machine's. Zero
/// `threads` means every available core.
Target make_target(const std::string& name, int threads);

/// The level with its extensions, as `make_target` takes it.
std::string name_of(const Target& target);

/// Whether this processor has the target's instructions.
bool runs_here(const Target& target);

/// The brand, family and model of this processor.
std::string processor_name();

}  // namespace strop
