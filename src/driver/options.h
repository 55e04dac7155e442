#pragma once

#include "base/error.h"
#include "driver/optimise.h"
#include "remote/runner.h"
#include "runtime/threads.h"
#include "schedule/task.h"

// What a compilation is asked for, and which machine that means.

namespace strop {

struct CompileOptions {
  std::string target = "native";
  int threads = 0;  ///< 0 for every available core
  int opt_level = 3;
  std::string database{};  ///< empty for the one in the cache folder
  Team team = Team::own;
  bool weights_are_on_device = false;  ///< of a GPU; otherwise they are the host's
  Lowering lowering{};
  Scales scales = Scales::folded;
  /// For tests: overrides each group's choice.
  std::function<Choice(const Fused&, const Task&)> choose{};
  /// Called whenever a part of the weights has been read.
  std::function<void()> release_weights{};
  /// If there is one, programs are for its machines, and run and are tuned there.
  std::shared_ptr<Runner> runner{};
};

/// The processor or GPU that `options.target` names: on the runner's machines if there are any, or else here.
/// Throws an InputError if the runner cannot run it.
Target target_of(const CompileOptions& options);

/// Only preparing the weights shows that a scale is too large to fold, by an InputError. Then `attempt` runs
/// again with the scales apart, and any other such error comes again.
template <class Attempt>
auto folding_scales_if_possible(CompileOptions options, Attempt attempt) {
  try {
    return attempt(options);
  } catch (const InputError&) {
    options.scales = Scales::apart;
    return attempt(options);
  }
}

/// Whether programs can be called, here or through the runner.
bool can_run(const CompileOptions& options);

/// Throws an InputError unless programs can be called, as tuning needs.
void require_measurable(const CompileOptions& options);

/// For programs that only serve to look at a model's values, and so must run on this machine.
CompileOptions for_this_machine(CompileOptions options);

}  // namespace strop
