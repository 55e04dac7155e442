#pragma once

#include "tune/search.h"

namespace strop {

struct CompileOptions {
  std::string target = "native";
  int threads = 0;  ///< 0 for every available core
  int opt_level = 3;
  double tune_seconds = 0;
  std::string database;  ///< empty for the one in the cache folder
  Team team = Team::own;
  std::span<const TensorView> examples;  ///< inputs to tune on
  std::function<void(const TuningProgress&)> report;
  /// For tests: overrides each task's schedule.
  std::function<Schedule(const Task&)> choose;
  /// Called whenever a part of the weights has been read.
  std::function<void()> release_weights{};
};

/// A program that is ready to run, and what it was made from.
struct Compiled {
  std::unique_ptr<Program> program;
  Target target;
  Graph graph;  ///< after the passes
  std::vector<Group> groups;
  std::vector<Task> tasks;
  std::optional<TuningProgress> tuning;
  bool from_cache = false;  ///< no kernel had to go through LLVM
};

/// Throws unless this processor can run the target's code.
Target runnable_target(const std::string& name, int threads);

/// Throws an InputError if winners cannot be stored. It is opened first, so that a bad file costs no time.
std::unique_ptr<Database> open_for_tuning(const CompileOptions& options, const Target& target);

/// The graph passes, in order.
Graph optimise(Graph graph, int opt_level);

/// The whole pipeline. `weights` are contiguous, and only those that last are read after it returns.
Compiled compile(const Graph& graph, std::span<const void* const> weights, const CompileOptions& options);

}  // namespace strop
