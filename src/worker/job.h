#pragma once

#include <compare>
#include <string>
#include <vector>

#include "base/dtype.h"

// How the tuner has a worker time its candidates.

namespace strop::worker {

/// A buffer of a variant. The first three roles are the group's own tensors.
struct Operand {
  struct Axis {
    int64_t extent = 1;
    int64_t step = 0;  ///< how far one place along it moves in row-major order

    auto operator<=>(const Axis&) const = default;
  };
  enum class Role : uint8_t {
    activation,
    weight,
    result,
    packed,     ///< written by the launches that prepare
    temporary,  ///< passed between the others
  };
  Role role = Role::temporary;
  DType dtype = DType::float32;
  int64_t elements = 0;
  /// Of a tensor, in the order of memory. With these, two layouts of one tensor get the same values.
  std::vector<Axis> axes{};
  double scale = 1;  ///< of its made-up values
};

/// One kernel of a variant.
struct Launch {
  std::string object;
  std::vector<int> operands;
  int64_t work_items = 0;
  int64_t scratch_bytes = 0;
  bool prepares = false;  ///< it runs once, and is not timed
};

/// One group under one schedule. Variants of a group begin with the same operands, its tensors.
struct Variant {
  std::string name;  ///< equal for equal variants
  std::vector<Operand> operands;
  std::vector<Launch> launches;
};

/// What a run finds in the caches.
enum class Caches : uint8_t {
  as_left,       ///< all that the run before left, as in a loop
  activations,   ///< its inputs, freshly written; weights are in the last level only
  cold_weights,  ///< the same, but weights are in memory
  flushed,       ///< nothing
};

/// By how much other orders of summing and Winograd change a result: relative, in the L2 norm.
constexpr double float_tolerance = 1e-4;

/// Time two variants in turns, and compare their results.
struct Job {
  std::string group;  ///< the tensors are kept while this stays the same
  std::vector<int64_t> sizes;
  int threads = 1;
  int lanes = 4;  ///< of the vectors with which the peak is measured
  int64_t l2_bytes = 0;
  Caches caches = Caches::activations;
  int turns = 1;
  int runs = 1;              ///< the least that a turn's mean is over
  double least_seconds = 0;  ///< of a variant's runs in a turn
  double hopeless = 0;       ///< if not 0, stop once the candidate is clearly this many times slower
  Variant reference{};
  Variant candidate{};
  std::string device{};  ///< the GPU that runs what does not prepare, if any
  double tolerance = float_tolerance;
};

struct Answer {
  bool agrees = false;  ///< the candidate's result is the reference's; otherwise nothing was timed
  std::vector<double> reference{};  ///< seconds, by turn
  std::vector<double> candidate{};
  double peak = 0;  ///< of multiply-adds, in FLOP/s; 0 if the target has none
};

}  // namespace strop::worker
