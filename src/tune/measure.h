#pragma once

#include "ir/graph.h"
#include "runtime/program.h"

namespace strop {

/// Runs programs of one model on fixed inputs. Kernels are timed inside the whole model, so that each finds
/// the caches as it will in use.
class Bench {
 public:
  /// With no `examples`, it makes seeded inputs at the sizes' hints.
  Bench(const Graph& graph, std::span<const TensorView> examples, Team team);

  /// Runs `program`, and takes its outputs as the right ones.
  void set_reference(Program& program);
  bool gives_reference(Program& program);

  /// The seconds of each group: the least of a few runs, after one that takes the caches over.
  std::vector<double> time_groups(Program& program, int group_count);

 private:
  void generate_inputs(const Graph& graph, int largest_integer);
  void run(Program& program, std::span<double> seconds = {});

  const Graph& graph_;
  Team team_;
  std::vector<TensorView> inputs_;
  std::vector<std::vector<int64_t>> generated_shapes_;
  std::vector<std::string> generated_;
  std::vector<std::string> outputs_;
  std::vector<std::string> reference_;
};

}  // namespace strop
