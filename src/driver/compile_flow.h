#pragma once

#include "driver/compile.h"
#include "ir/draft.h"
#include "runtime/flow_runner.h"

namespace strop {

/// A model with its control flow, ready to run.
struct CompiledFlow {
  Target target;
  std::vector<Compiled> segments;  ///< by program
  std::unique_ptr<FlowRunner> runner;
  std::optional<TuningProgress> tuning;

  bool from_cache() const { return std::ranges::all_of(segments, &Compiled::from_cache); }
};

/// Cuts the draft into segments, and compiles each. Tuning needs an `example`: it runs that once, and then
/// each segment is tuned on the inputs that it had, for its share of the time.
CompiledFlow compile_flow(const Draft& draft, std::span<const void* const> weights,
                          const CompileOptions& options, std::span<const Argument> example = {});

}  // namespace strop
