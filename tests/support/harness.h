#pragma once

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "driver/compile.h"
#include "ir/interpret.h"
#include "ir/text.h"

namespace strop::test {

struct Random {
  explicit Random(uint64_t seed) : engine(seed) {}

  /// Both ends are included.
  int between(int low, int high) { return low + static_cast<int>(engine() % (high - low + 1)); }
  bool one_in(int n) { return between(1, n) == 1; }
  template <class Item>
  Item pick(const std::vector<Item>& items) {
    return items[between(0, length(items) - 1)];
  }

  std::mt19937_64 engine;
};

/// Floats in [-1, 1], or integers in [0, 1].
Array random_array(Random& random, DType dtype, const std::vector<int64_t>& shape);
/// One for each input or weight, by number, with these values for the symbolic sizes.
std::vector<Array> random_arrays(Random& random, const Graph& graph, NodeKind kind,
                                 const std::vector<int64_t>& sizes = {});
Array floats(const std::vector<double>& values);
Array integers(const std::vector<int64_t>& values);

/// Code for Arm runs under emulation, unless this is Arm.
Compiled compile_with(const Graph& graph, const std::vector<Array>& weights,
                      const CompileOptions& options = {});
/// Each input ends at a page that cannot be read, and so does each output.
std::vector<Array> run(Program& program, const std::vector<Array>& inputs);
/// As usual, and on this machine also with a fence at each side of every buffer.
std::vector<std::vector<Array>> run_in_each_way(Program& program, const std::vector<Array>& weights,
                                                const std::vector<Array>& inputs);
/// Of a graph in text form that has no weights.
std::vector<Array> run(std::string_view text, const std::vector<Array>& inputs,
                       const CompileOptions& options = {});

/// Within `tolerance` times the largest expected magnitude, however small that is, with NaN and infinities in
/// the same places.
testing::AssertionResult agree(const std::vector<Array>& got, const std::vector<Array>& expected,
                               double tolerance);

/// The instruction sets that this processor can run, and Arm.
std::vector<std::string> targets();

/// Whether STROP_TEST_GPU asks for NVIDIA's own driver and NVRTC, in place of the stand-in for them.
bool has_real_gpu();
/// The path of that library.
std::string cuda_stand_in();

/// A number from the environment.
int setting(const char* name, int otherwise);

/// An empty folder, which is deleted when the tests end.
std::string fresh_folder();

/// Of assembly: some vector goes to the stack or comes from it.
inline auto spills() {
  return testing::ContainsRegex("mm[0-9]+, -?[0-9]*\\(%rsp|\\(%rsp\\), %[xyz]mm|\tq[0-9][^\n]*\\[sp");
}

template <class Kind = Error>
auto fails_with(const std::string& part) {
  return testing::ThrowsMessage<Kind>(testing::HasSubstr(part));
}

}  // namespace strop::test
