#pragma once

#include "codegen/generator.h"
#include "remote/remote_model.h"
#include "tune/comparison.h"
#include "tune/measurer.h"
#include "tune/pace.h"

namespace strop {

/// One graph to be tuned, with what it takes to run it.
struct Subject {
  Fused model;
  std::vector<Choice> choices;  ///< by group, as compilation makes them now
  std::span<const void* const> weights;
  std::span<const TensorView> examples;
  Team team = Team::own;
  double calls = 1;  ///< in one call of the whole model
};

/// How far two right programs may differ. Where layers read rounded data, a change in the last bit flips some
/// roundings, and those flip more in the next layer. They then differ by as much as each does from floats.
double tolerance_of_model(const Fused& model);

/// Runs programs of one graph on its examples, with its real weights: in this process, or on the lab's
/// runner.
class Bench {
 public:
  /// A prepared program of the graph.
  struct Entry {
    std::vector<Choice> choices;
    std::vector<int> served;  ///< as in its Arrangement
    std::shared_ptr<Program> program;
  };

  Bench(const Subject& subject, Measurer& measurer)
      : subject_(subject),
        measurer_(measurer),
        generator_(subject.model, measurer.cache, Preparing::on_the_target) {}

  Entry build(const std::vector<Choice>& choices);

  /// Runs the program, and takes its outputs as the right ones. Returns the values of the dynamic sizes.
  std::vector<int64_t> set_reference(const Entry& entry);
  bool gives_reference(const Entry& entry);

  /// The seconds of each of the model's groups, with its conversions.
  std::vector<double> time_groups(const Entry& entry);
  /// At least one turn, and fewer than `turns` if the deadline comes. Turns in which the machine is disturbed
  /// are left out, unless there are too few others.
  Comparison compare(const Entry& before, const Entry& after, int turns, double deadline);

 private:
  void prepare_remotely(Program& program);
  void run(Program& program, Timeline* timeline = nullptr);

  const Subject& subject_;
  Measurer& measurer_;
  Generator generator_;
  Pace pace_;
  Payload weights_{};  // for a worker, which gets them once and prepares them for each program
  std::vector<int64_t> weight_offsets_;
  std::vector<std::string> outputs_;
  std::vector<std::string> reference_;
};

}  // namespace strop
