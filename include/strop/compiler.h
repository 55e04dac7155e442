// libstrop: compiles and tunes an ONNX file, with no Python. `strop/runtime.h` runs the result.

#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace strop {

/// Its message names the cause.
struct BuildError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// They mean what the options of `strop build` do. A later version may add more, at the end.
struct BuildOptions {
  std::vector<std::string> targets{};  ///< none for this processor's, or the runner's
  int threads = 0;                     ///< 0 for every core
  /// Fixes the sizes of inputs, by name.
  std::map<std::string, std::vector<int64_t>> shapes{};
  /// The sizes to tune for, of inputs that stay free.
  std::map<std::string, std::vector<int64_t>> typical_shapes{};
  std::string precision = "fp32";
  int opt_level = 3;
  double tune = 0;         ///< seconds, for each target
  std::string database{};  ///< empty for the one in the cache folder
  std::string runner{};    ///< "ssh://user@host", to tune there
};

/// Writes an artifact. Throws a BuildError, and then leaves an older file at that path as it was.
void build(const std::string& onnx_path, const std::string& artifact_path, const BuildOptions& options = {});

}  // namespace strop

#pragma GCC visibility pop
