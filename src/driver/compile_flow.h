#pragma once

#include "driver/compile.h"
#include "ir/draft.h"
#include "passes/cut_segments.h"
#include "runtime/flow_runner.h"

namespace strop {

/// A model with its control flow, ready to run.
struct CompiledFlow {
  Target target;
  std::vector<Compiled> segments;  ///< by program
  std::unique_ptr<FlowRunner> runner;
  std::optional<TuningProgress> tuning;  ///< the outcome, if it was tuned

  /// Those of its outputs, if a program wrote them.
  std::vector<std::vector<int>> output_orders{};

  std::vector<const Program*> programs() const;
  bool from_cache() const { return std::ranges::all_of(segments, &Compiled::from_cache); }
};

/// The same code for other weights. All such copies share one workspace.
CompiledFlow with_other_weights(const CompiledFlow& compiled, std::span<const void* const> weights,
                                const CompileOptions& options);

/// For a call whose outputs nobody reads.
Caller discarding_caller(Team team);

/// A wish to tune, on one call.
struct TuningRequest {
  Tuning tuning;
  std::span<const Argument> example;
  Report report;
};

/// Cuts the draft into segments, and compiles each. To tune, it runs the example once, and then tunes all
/// segments together on the inputs that they had.
CompiledFlow compile_flow(const Draft& draft, std::span<const void* const> weights,
                          const CompileOptions& options, const TuningRequest* request = nullptr);

/// A draft's segments, with the inputs that each met in some calls. The weights and calls must outlive it.
class Rehearsal {
 public:
  /// Makes the calls, unless the draft is static. Of each, it keeps the first `kept` visits to a segment.
  Rehearsal(const Draft& draft, std::span<const void* const> weights,
            std::span<const std::vector<Argument>> calls, const CompileOptions& options, int kept);

  /// For tuning: one for each segment that was visited.
  std::vector<Sample> samples() const;
  std::span<const void* const> weights() const { return weights_; }

  struct Visits {
    std::deque<std::string> bytes;
    std::deque<std::vector<int64_t>> shapes;
    std::vector<std::vector<TensorView>> inputs;  ///< of the visits that were kept
    int count = 0;                                ///< of all visits
  };
  Segments cut;
  std::vector<Visits> visits;  ///< by segment

 private:
  void add_visits(const CompiledFlow& compiled, std::span<const Argument> call, int kept, Team team);

  std::span<const void* const> weights_;
};

}  // namespace strop
