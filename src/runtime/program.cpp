#include "runtime/program.h"

#include <cstring>

#include "base/error.h"
#include "base/numbers.h"

namespace strop {

Program::Program(Plan plan) : plan_(std::move(plan)), prepared_(plan_.prepared_bytes) {}

void Program::prepare(std::span<const void* const> weights, Team team) {
  require(length(weights) == plan_.weight_count, "the model has {} weights, but got {}", plan_.weight_count,
          weights.size());
  std::vector<const void*> all(weights.begin(), weights.end());
  for (const std::string& constant : plan_.constants) all.push_back(constant.data());

  const std::unique_lock lock(weights_mutex_);
  is_prepared_ = false;
  for (const WeightCopy& copy : plan_.copies) {
    if (copy.bytes > 0) std::memcpy(prepared_.data() + copy.offset, all[copy.weight], copy.bytes);
  }
  Executor(plan_.prepare, plan_.threads).run({}, {.weights = all, .prepared = prepared_.data()}, team, {});
  is_prepared_ = true;
}

std::unique_ptr<Program::Call> Program::take_call() {
  const std::lock_guard lock(idle_mutex_);
  if (idle_.empty()) {
    return std::make_unique<Call>(Call{.executor = Executor(plan_.run, plan_.threads),
                                       .sizes = std::vector<int64_t>(plan_.sizes.size()),
                                       .inputs = std::vector<const void*>(plan_.inputs.size()),
                                       .outputs = std::vector<void*>(plan_.outputs.size()),
                                       .shape = {}});
  }
  std::unique_ptr<Call> call = std::move(idle_.back());
  idle_.pop_back();
  return call;
}

void Program::run(std::span<const TensorView> inputs, const AllocateOutput& allocate, Team team,
                  std::span<double> seconds) {
  std::unique_ptr<Call> call = take_call();
  run_call(*call, inputs, allocate, team, seconds);
  const std::lock_guard lock(idle_mutex_);
  idle_.push_back(std::move(call));
}

void Program::run_call(Call& call, std::span<const TensorView> inputs, const AllocateOutput& allocate,
                       Team team, std::span<double> seconds) {
  bind_sizes(plan_, inputs, call.sizes);
  for (size_t i = 0; i < inputs.size(); ++i) call.inputs[i] = inputs[i].data;
  for (int i = 0; i < length(plan_.outputs); ++i) {
    call.shape.clear();
    for (const Formula& size : plan_.outputs[i].shape) call.shape.push_back(size.evaluate(call.sizes));
    call.outputs[i] = allocate(i, call.shape);
  }
  const std::shared_lock lock(weights_mutex_);
  require(is_prepared_, "the program's weights have not been prepared");
  call.executor.run(call.sizes,
                    {.inputs = call.inputs, .outputs = call.outputs, .prepared = prepared_.data()}, team,
                    seconds);
}

}  // namespace strop
