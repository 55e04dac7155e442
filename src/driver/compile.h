#pragma once

#include "passes/lower_precision.h"
#include "plan/arrangement.h"
#include "remote/runner.h"
#include "runtime/program.h"
#include "tune/tuning.h"

namespace strop {

struct CompileOptions {
  std::string target = "native";
  int threads = 0;  ///< 0 for every available core
  int opt_level = 3;
  std::string database{};  ///< empty for the one in the cache folder
  Team team = Team::own;
  Lowering lowering{};
  /// For tests: overrides each group's choice.
  std::function<Choice(const Fused&, const Task&)> choose{};
  /// Called whenever a part of the weights has been read.
  std::function<void()> release_weights{};
  /// If there is one, programs are for its machines, and run and are tuned there.
  std::shared_ptr<Runner> runner{};
};

/// A program that is ready to run, and what it was made from.
struct Compiled : Arrangement {
  std::unique_ptr<Program> program;
  Target target;
  Graph graph;  ///< after the passes
  std::vector<TaskSummary> tasks;
  bool from_cache = false;  ///< no kernel had to go through LLVM
};

/// One of a model's graphs, with what it takes to run it.
struct Sample {
  const Graph* graph = nullptr;
  std::span<const void* const> weights;
  std::span<const TensorView> inputs;
  double calls = 1;  ///< in one call of the model
};

/// Throws an InputError if there is a runner, and it cannot run that target.
Target target_of(const CompileOptions& options);

/// Whether programs can be called, here or through the runner.
bool can_run(const CompileOptions& options);

/// Throws an InputError unless they can.
void require_measurable(const CompileOptions& options);

/// For programs that only serve to look at a model's values, and so must run on this machine.
CompileOptions for_this_machine(CompileOptions options);

/// Throws an InputError unless tuning can write to this database, so that a bad file costs no time. That of
/// the cache folder is never a reason to fail.
void require_writable(const std::string& database);

/// The first graph passes, after which layers have their final weights.
Graph simplify(const Graph& graph, int opt_level);
/// All the graph passes, in order.
Graph optimise(const Graph& graph, int opt_level, const Target& target = {}, const Lowering& lowering = {});

/// The whole pipeline. `weights` are contiguous, and only those that last are read after it returns.
Compiled compile(const Graph& graph, std::span<const void* const> weights, const CompileOptions& options);

/// Searches for faster kernels and layouts, and stores them for `compile` to find. If the cache folder
/// cannot take them, it warns and stops.
TuningProgress tune(std::span<const Sample> samples, const CompileOptions& options, const Tuning& tuning,
                    const Report& report = {});

}  // namespace strop
