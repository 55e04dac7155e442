#pragma once

#include "driver/options.h"
#include "plan/arrangement.h"
#include "runtime/program.h"
#include "tune/tuning.h"

namespace strop {

/// A program that is ready to run, and what it was made from.
struct Compiled : Arrangement {
  std::unique_ptr<Program> program;
  Target target;
  Graph graph;  ///< after the passes
  std::vector<TaskSummary> tasks;
  bool from_cache = false;  ///< no kernel had to go through LLVM
};

/// The whole pipeline. `weights` are contiguous, and only those that last are read after it returns.
Compiled compile(const Graph& graph, std::span<const void* const> weights, const CompileOptions& options);

/// Groups the nodes of a graph that has been through the passes, gives their tensors the usual layouts, and
/// finds the tasks.
Fused fuse(Graph graph, int opt_level, const Target& target);

/// One of a model's graphs, with what it takes to run it.
struct Sample {
  const Graph* graph = nullptr;
  std::span<const void* const> weights;
  std::span<const TensorView> inputs;
  double calls = 1;  ///< in one call of the model
  /// For reports: the model's own names for the graph's layers, where they differ.
  std::map<std::string, std::string> layer_names{};
};

/// Throws an InputError unless tuning can write to this database, so that a bad file costs no time. That of
/// the cache folder is never a reason to fail.
void require_writable(const std::string& database);

/// Searches for faster kernels and layouts, and stores them for `compile` to find. If the cache folder
/// cannot take them, it warns and stops.
TuningProgress tune(std::span<const Sample> samples, const CompileOptions& options, const Tuning& tuning,
                    const Report& report = {});

}  // namespace strop
