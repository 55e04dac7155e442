#include "driver/layer_times.h"

#include <cmath>

#include "driver/output_error.h"
#include "runtime/float_mode.h"
#include "schedule/cost.h"

namespace strop {
namespace {

/// Each kernel's fastest run counts, since the forms are not timed in turns.
constexpr int timed_runs = 7;

/// A graph whose layers leave their keys among the names of the groups that compute them.
class TaggedGraph {
 public:
  explicit TaggedGraph(Graph plain) : graph(std::move(plain)), layers_(find_layers(graph)) {
    for (int n = 0; n < length(layers_); ++n) {
      graph.nodes[layers_[n].node].layers = {layers_[n].key};
      numbers_[layers_[n].key] = n;
    }
  }

  /// The layers of one group share its time by their multiply-adds.
  std::vector<double> by_layer(const std::vector<Group>& groups, const std::vector<double>& times) const {
    std::vector<double> sums(layers_.size());
    double pending = 0;
    for (size_t i = 0; i < groups.size(); ++i) {
      if (groups[i].prepares) continue;
      pending += times[i];
      std::vector<int> own;
      double work = 0;
      for (const std::string& name : groups[i].layers) {
        if (numbers_.contains(name)) work += layers_[own.emplace_back(numbers_.at(name))].multiply_adds;
      }
      if (work == 0) continue;
      for (const int n : own) sums[n] += pending * layers_[n].multiply_adds / work;
      pending = 0;
    }
    return sums;
  }

  Graph graph;

 private:
  std::vector<Layer> layers_;
  std::map<std::string, int> numbers_;
};

double runs_of(const Group& group, const Graph& graph) {
  if (group.step == in_no_loop) return 1;
  return static_cast<double>(hint_of(graph.nodes[loops_with_step(graph, group.step).front()].shape[0] - 1));
}

}  // namespace

std::vector<double> predicted_layer_times(const Graph& graph, const CompileOptions& options) {
  const FloatMode mode;
  const TaggedGraph tagged(graph);
  const Target target = target_of(options);
  const Fused model =
      fuse(optimise(tagged.graph, options.opt_level, target, options.lowering, options.scales),
           options.opt_level, target);
  std::vector<double> times(model.groups.size());
  for (const Task& task : model.tasks) {
    const double cycles = predicted_cycles(task.work, task.choice.schedule, model.setting);
    for (const int group : task.groups) times[group] = cycles * runs_of(model.groups[group], model.graph);
  }
  return tagged.by_layer(model.groups, times);
}

std::vector<double> measured_layer_times(const Graph& graph, std::span<const void* const> weights,
                                         std::span<const TensorView> inputs, const CompileOptions& options) {
  const TaggedGraph tagged(graph);
  const Compiled compiled = compile(tagged.graph, weights, options);
  const std::vector<Step>& steps = compiled.program->plan().run.steps;
  std::vector<double> fastest(steps.size(), HUGE_VAL);
  for (int run = 0; run < timed_runs; ++run) {
    Timeline timeline;
    outputs_of(*compiled.program, inputs, options.team, &timeline);
    std::ranges::transform(fastest, seconds_by_step(timeline, length(steps)), fastest.begin(),
                           std::ranges::min);
  }
  std::vector<double> times(compiled.groups.size());
  for (size_t i = 0; i < steps.size(); ++i) times[steps[i].group] += fastest[i];
  return tagged.by_layer(compiled.groups, times);
}

}  // namespace strop
