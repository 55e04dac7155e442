#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/cores.h"
#include "base/host.h"

namespace strop {

constexpr int most_threads = 1024;

/// The limits of a GPU, or of any other OpenCL device.
struct Gpu {
  std::string name{};    ///< empty if it is only a typical one
  int architecture = 0;  ///< 90 for CUDA's sm_90, and 0 for OpenCL
  int number = 0;        ///< among its kind on its machine
  int units = 1;         ///< multiprocessors
  int block_threads = 1024;
  int64_t shared_bytes = 48 << 10;  ///< of a block
  bool has_float64 = true;
  int cuda_version = 0;  ///< the newest that its driver can load, as 12080 for 12.8; 0 if it has none
  /// Whether the model's weights are in its memory, and so are packed by it and not by the processor.
  bool has_weights = false;

  bool is_cuda() const { return architecture != 0; }
  bool has_tensor_cores() const { return architecture >= 80; }
  /// Whether three TF32 products on tensor cores take less time than one of float32. Only server GPUs do
  /// that.
  bool has_fast_tf32() const { return architecture == 80 || architecture == 90 || architecture / 10 == 10; }
  bool copies_in_background() const { return architecture >= 80; }
  /// Whether a kernel can start before the one before it has ended.
  bool overlaps_kernels() const { return architecture >= 90; }
};

/// The peak multiply-adds of a core with factors of each type, for one in float32.
struct Rates {
  double bf16 = 0.25;  ///< spelt out, without an instruction
  double int16 = 0.5;
  double int8 = 0.5;
  double int7 = 0.5;  ///< bytes, with weights from -64 to 64
};

/// What the compiler knows of the processor that will run its code.
struct Target {
  std::string isa;  ///< "x86-64", "x86-64-v2", "x86-64-v3" (AVX2), "x86-64-v4" (AVX-512) or "aarch64";
                    ///< for a GPU, "opencl" or such as "cuda:sm_90"
  int lanes = 4;    ///< float32 values in a vector register
  int registers = 16;
  bool has_fma = false;
  int64_t l1_bytes = 0;  ///< data cache of one core
  int64_t l2_bytes = 0;  ///< of one core
  int64_t l3_bytes = 0;  ///< shared
  int threads = 1;
  bool has_vnni = false;  ///< AVX-512 VNNI, or at level 3 AVX-VNNI
  bool has_bf16 = false;  ///< AVX-512 BF16
  bool has_sdot = false;  ///< Arm's dot product of bytes
  Rates rates{};
  std::string processor{};  ///< empty if the host that it was made for cannot run it
  /// If not empty, the level whose instructions stand in for the target's. That lets this processor prepare
  /// weights for another, and lets tests run any target.
  std::string emulator{};
  /// If there is one, a work item is a block of threads, `threads` counts its units, and a vector is what a
  /// thread loads at once.
  std::optional<Gpu> gpu{};
  std::string host_level{};  ///< of the processor beside that GPU

  bool is_arm() const { return isa == "aarch64"; }
  /// The level whose instructions its code has.
  std::string instructions() const;
};

/// `name` is "native", a level such as "x86-64-v3" or "aarch64+dotprod", or a processor such as "znver4".
/// With "emulated-" before it, this processor's instructions stand in. Caches are the host's, or typical ones
/// for another architecture. Zero `threads` means all of the host's cores.
Target make_target(const std::string& name, int threads, const Host& host = this_host());

/// The level with its extensions, as `make_target` takes it.
std::string name_of(const Target& target);

/// What the code of this level needs beyond `features`, as in "avx512 and avx512vnni". Empty if it runs.
std::string missing_features(std::string_view level,
                             const std::vector<std::string>& features = host_features());

/// Among the levels that one processor runs, a faster one has a higher rank.
int rank_of_level(std::string_view level);

bool runs_here(const Target& target);

/// Where the weights are packed.
enum class Preparing : uint8_t { here, on_the_target };

/// The target of the kernels that pack `target`'s weights. For a GPU that is a processor, unless it has them.
/// For a processor whose code cannot run here, packing `here` takes an emulation of it.
Target preparer_of(Target target, Preparing preparing);

}  // namespace strop
