#pragma once

#include "driver/calibration.h"
#include "ir/draft.h"
#include "runtime/flow_runner.h"

namespace strop {

/// A model with its control flow, ready to run.
struct CompiledFlow {
  Target target;
  std::vector<Compiled> segments;  ///< by program
  std::unique_ptr<FlowRunner> runner;
  std::optional<TuningProgress> tuning;  ///< the outcome, if it was tuned

  bool from_cache() const { return std::ranges::all_of(segments, &Compiled::from_cache); }
};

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

/// Runs the calls in float32, and calibrates each segment on the inputs that it had.
Calibration calibrate_flow(const Draft& draft, std::span<const void* const> weights,
                           std::span<const std::vector<Argument>> calls, CompileOptions options,
                           double tolerance);

}  // namespace strop
