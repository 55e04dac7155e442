#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "runtime/formula.h"
#include "runtime/loader.h"

namespace strop {

/// An input or output: dense, with its axes in memory in `order`, outermost first.
struct Port {
  std::string name;
  DType dtype = DType::float32;
  std::vector<Formula> shape;
  std::vector<int> order;
  std::string shape_text;  ///< with the sizes' names: "[batch, 3, 224, 224]"
};

struct SizeRange {
  std::string name;
  int64_t min = 1;
  int64_t max = 1;
};

/// What the sizes must satisfy for the model's shapes to fit together: `margin` is not negative.
struct SizeCheck {
  Formula margin;
  std::string message;
};

/// Where a kernel's buffer lives.
struct Place {
  enum class Kind : uint8_t {
    input,     ///< the caller's, by number
    output,    ///< the caller's, by number
    weight,    ///< as the model has it, by number; only readable while preparing
    prepared,  ///< at a byte offset in the program's own weights
    slot,      ///< temporary memory, by number
  };
  Kind kind = Kind::slot;
  int64_t index = 0;
};

/// One kernel's tasks, which run in any order, followed by a barrier.
struct Step {
  std::shared_ptr<const LoadedCode> code;
  std::vector<Place> buffers;
  Formula tasks;
  Formula scratch_bytes;
  std::string origin;  ///< the model's operators, for messages
  int group = 0;       ///< the fused group that it computes all or part of
};

/// Steps in [first, end) that run `count` times, while one of the sizes counts from 0.
struct Repeat {
  int first = 0;
  int end = 0;
  Formula count;
  int size = 0;
};

struct Phase {
  std::vector<Step> steps;
  std::vector<Repeat> repeats;              ///< in order
  std::vector<std::vector<Formula>> slots;  ///< for each slot, the bytes of each buffer that uses it
};

/// Adds up the times of a phase's steps.
inline std::vector<double> seconds_by_group(const Phase& phase, const std::vector<double>& seconds,
                                            int group_count) {
  std::vector<double> sums(group_count);
  for (size_t step = 0; step < seconds.size(); ++step) sums[phase.steps[step].group] += seconds[step];
  return sums;
}

/// A weight that `run` reads as it is, and so keeps a copy of.
struct WeightCopy {
  int64_t weight = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// Everything that the runtime needs to know of a compiled model.
struct Plan {
  std::vector<SizeRange> sizes;
  std::vector<SizeCheck> checks;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> constants;  ///< the bytes of weights numbered after the caller's
  std::vector<WeightCopy> copies;
  int weight_count = 0;  ///< the caller's
  int64_t prepared_bytes = 0;
  Phase prepare;
  Phase run;
  int threads = 1;
};

}  // namespace strop
