#include "tune/bench.h"

#include "worker/values.h"

namespace strop {

double tolerance_of_model(const Fused& model) {
  constexpr double rounded_tolerance = 0.05;
  std::set<int> exact;  // nodes that no sum precedes, so that all programs round them alike
  const auto is_exact = [&](const GroupTensor& tensor) {
    return tensor.role == GroupTensor::Role::constant || exact.contains(tensor.node) ||
           model.graph.nodes[tensor.node].kind == NodeKind::input;
  };
  const auto is_rounded = [&](const GroupTensor& tensor) {
    return size_of(tensor.dtype) <= 2 && tensor.dtype != DType::boolean && !is_exact(tensor);
  };
  double tolerance = 0;
  for (const Group& group : model.groups) {
    const bool sums = std::ranges::any_of(group.stages, [](const Stage& stage) { return !!stage.term; });
    if (!sums && std::ranges::all_of(group.tensors, [&](const GroupTensor& tensor) {
          return tensor.role != GroupTensor::Role::read || is_exact(tensor);
        }))
      exact.insert(group.tensors[group.result()].node);
    const bool reads_rounded = sums && std::ranges::any_of(group.tensors, is_rounded);
    tolerance = std::max(tolerance, reads_rounded ? rounded_tolerance : tolerance_of(group));
  }
  return tolerance;
}

Bench::Entry Bench::build(const std::vector<Choice>& choices) {
  const Arrangement arrangement = arrange(subject_.model, choices);
  const auto program = std::make_shared<Program>(generator_.plan(arrangement));
  if (measurer_.remote) {
    prepare_remotely(*program);
  } else {
    program->prepare(subject_.weights, subject_.team);
  }
  return {choices, arrangement.served, program};
}

void Bench::prepare_remotely(Program& program) {
  if (weight_offsets_.empty()) {
    Data data;
    const std::vector<int64_t>& bytes = program.plan().weight_bytes;
    for (size_t i = 0; i < bytes.size(); ++i) {
      const auto* weight = static_cast<const char*>(subject_.weights[i]);
      weight_offsets_.push_back(data.add({weight, static_cast<size_t>(bytes[i])}));
    }
    weights_.parts = data.parts();
  }
  run_elsewhere(program,
                {measurer_.remote, weights_, {.plan = stored(program.plan()), .weights = weight_offsets_}});
}

void Bench::run(Program& program, Timeline* timeline) {
  outputs_.resize(program.plan().outputs.size());
  const auto allocate = [&](int number, std::span<const int64_t> shape) -> void* {
    outputs_[number].resize(bytes_of(program.plan().outputs[number].dtype, shape));
    return outputs_[number].data();
  };
  const bool wants_outputs = timeline == nullptr || !measurer_.remote;
  program.run(subject_.examples, wants_outputs ? AllocateOutput(allocate) : nullptr, subject_.team, timeline);
}

std::vector<int64_t> Bench::set_reference(const Entry& entry) {
  run(*entry.program);
  reference_ = outputs_;
  std::vector<int64_t> sizes(entry.program->plan().sizes.size());
  bind_sizes(entry.program->plan(), subject_.examples, sizes);
  for (int64_t& size : sizes) size = std::max<int64_t>(size, 0);  // no input gives the step of a loop
  return sizes;
}

bool Bench::gives_reference(const Entry& entry) {
  for (std::string& output : outputs_) std::ranges::fill(output, '\xFF');  // or an unwritten one would pass
  run(*entry.program);
  const double tolerance = tolerance_of_model(subject_.model);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!worker::agree(outputs_[i], reference_[i], entry.program->plan().outputs[i].dtype, tolerance))
      return false;
  }
  return true;
}

std::vector<double> Bench::time_groups(const Entry& entry) {
  const std::vector<Step>& steps = entry.program->plan().run.steps;
  // A first run takes the caches over, unless they could keep next to nothing of the weights anyway. A worker
  // makes one by itself.
  constexpr int caches_of_weights = 6;
  if (!measurer_.remote &&
      entry.program->plan().prepared_bytes < caches_of_weights * subject_.model.setting.target.l3_bytes)
    run(*entry.program);
  Timeline timeline;
  run(*entry.program, &timeline);
  const std::vector<double> seconds = seconds_by_step(timeline, length(steps));
  std::vector<double> sums(subject_.model.groups.size());
  for (size_t step = 0; step < steps.size(); ++step) sums[entry.served[steps[step].group]] += seconds[step];
  return sums;
}

Comparison Bench::compare(const Entry& before, const Entry& after, int turns, double deadline) {
  const auto sum = [](const std::vector<double>& seconds) {
    return std::reduce(seconds.begin(), seconds.end());
  };
  constexpr int most_attempts = 3;  // for each calm turn that is wanted
  Comparison all;
  Comparison calm;
  do {
    measurer_.poll();
    const Comparison::Turn& times = all.turns.emplace_back(time_groups(before), time_groups(after));
    if (!pace_.is_disturbed(std::midpoint(sum(times.before), sum(times.after)))) calm.turns.push_back(times);
  } while (length(calm.turns) < turns && length(all.turns) < most_attempts * turns &&
           measurer_.elapsed() < deadline);
  return length(calm.turns) >= fewest_turns ? calm : all;
}

}  // namespace strop
