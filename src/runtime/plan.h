#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/loader.h"
#include "runtime/signature.h"

namespace strop {

/// Where a kernel's buffer lives.
struct Place {
  enum class Kind : uint8_t {
    input,     ///< the caller's, by number
    output,    ///< the caller's, by number
    weight,    ///< as the model has it, by number; a run reads only those that last
    prepared,  ///< packed or folded, by its offset in bytes if all such lay end to end
    slot,      ///< temporary memory, by number
  };
  Kind kind = Kind::slot;
  int64_t index = 0;

  auto operator<=>(const Place&) const = default;
};

/// One kernel's work items, which run in any order, followed by a barrier.
struct Step {
  std::shared_ptr<const LoadedCode> code;
  std::vector<Place> buffers;
  Formula work_items;
  Formula scratch_bytes;
  std::string origin;  ///< the model's operators, for messages
  int group = 0;       ///< the fused group that it computes all or part of
  bool flushes_denormals = false;
  bool copies = false;  ///< from one of its two buffers to the other, so it is left out if they are the same
};

/// Steps in [first, end) that run `count` times, while the size with the number `size` counts from 0.
struct Repeat {
  int first = 0;
  int end = 0;
  Formula count;
  int size = 0;
};

/// The steps that prepare the weights, or those of a call.
struct Phase {
  std::vector<Step> steps;
  std::vector<Repeat> repeats;              ///< in order
  std::vector<std::vector<Formula>> slots;  ///< for each slot, the bytes of each buffer that uses it
};

/// A weight that `run` reads as it is, and so keeps a copy of.
struct WeightCopy {
  int64_t weight = 0;
  int64_t offset = 0;  ///< among the prepared weights
  int64_t bytes = 0;
};

/// Everything that the runtime needs to know of a compiled model.
struct Plan : Signature {
  std::vector<Port> outputs;
  std::vector<std::string> constants;  ///< the bytes of weights numbered after the caller's
  std::vector<WeightCopy> copies;
  int weight_count = 0;  ///< the caller's
  int64_t prepared_bytes = 0;
  Phase prepare;
  Phase run;
  int threads = 1;
  std::vector<int64_t> weight_bytes;  ///< of each of the caller's; 0 for one that is not read
  /// For each output, the inputs whose memory it may be written to, since nothing reads them afterwards.
  std::vector<std::vector<int>> may_replace;
  std::string instructions;         ///< the level that `run` needs
  std::string device;               ///< the GPU that it was made for; if empty, any that suits `instructions`
  bool prepares_on_device = false;  ///< the weights are that GPU's. Such a plan is never stored.
};

}  // namespace strop
