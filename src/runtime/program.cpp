#include "runtime/program.h"

#include <cstring>

#include "base/error.h"
#include "base/numbers.h"
#include "base/target.h"
#include "runtime/perf_map.h"

namespace strop {

Program::Program(Plan plan)
    : plan_(std::move(plan)), own_prepared_(plan_.prepared_bytes), prepared_(own_prepared_.data()) {
  name_kernels_for_perf(plan_);
}

Program::Program(Plan plan, const std::byte* prepared)
    : plan_(std::move(plan)), prepared_(const_cast<std::byte*>(prepared)), is_prepared_(true) {
  name_kernels_for_perf(plan_);
}

void Program::require_runnable() const {
  const std::string missing = missing_features(plan_.instructions);
  require(
      missing.empty(),
      "the model was compiled for {}, and this processor lacks {}: save it and run it elsewhere, or give a "
      "runner",
      plan_.instructions, missing);
}

void Program::prepare(std::span<const void* const> weights, Team team, const std::function<void()>& release) {
  require(length(weights) == plan_.weight_count, "the model has {} weights, but got {}", plan_.weight_count,
          weights.size());
  std::vector<const void*> all(weights.begin(), weights.end());
  for (const std::string& constant : plan_.constants) all.push_back(constant.data());

  const std::unique_lock lock(weights_mutex_.get());
  is_prepared_ = false;
  for (const WeightCopy& copy : plan_.copies) {
    constexpr int64_t part = 8 << 20;
    for (int64_t done = 0; done < copy.bytes; done += part) {
      std::memcpy(prepared_ + copy.offset + done, static_cast<const std::byte*>(all[copy.weight]) + done,
                  std::min(part, copy.bytes - done));
      if (release) release();
    }
  }
  Executor(plan_.prepare, plan_.threads, release).run({}, {.weights = all, .prepared = prepared_}, team);
  weights_ = std::move(all);
  is_prepared_ = true;
}

void Program::share_workspace() {
  static std::mutex mutex;
  static std::weak_ptr<Spares<Pages>> in_use;
  const ForkDelay delay;
  const std::lock_guard lock(mutex);
  shared_workspaces_ = in_use.lock();
  if (!shared_workspaces_) in_use = shared_workspaces_ = std::make_shared<Spares<Pages>>();
}

std::vector<const void*> Program::borrowed_weights() const {
  std::vector<const void*> borrowed;
  for (const Step& step : plan_.run.steps) {
    for (const Place& place : step.buffers) {
      if (place.kind == Place::Kind::weight) borrowed.push_back(weights_.at(place.index));
    }
  }
  return borrowed;
}

std::unique_ptr<Program::Call> Program::new_call() const {
  require_runnable();
  return std::make_unique<Call>(Call{.executor = Executor(plan_.run, plan_.threads),
                                     .sizes = std::vector<int64_t>(plan_.sizes.size()),
                                     .inputs = std::vector<const void*>(plan_.inputs.size()),
                                     .outputs = std::vector<void*>(plan_.outputs.size()),
                                     .shape = {}});
}

void Program::run(std::span<const TensorView> inputs, const AllocateOutput& allocate, Team team,
                  Timeline* timeline, Pages* workspace) {
  if (elsewhere) {
    elsewhere(inputs, allocate, timeline);
    return;
  }
  std::unique_ptr<Call> call = calls_.take();
  if (!call) call = new_call();
  bind_sizes(plan_, inputs, call->sizes);
  for (size_t i = 0; i < inputs.size(); ++i) call->inputs[i] = inputs[i].data;
  for (int i = 0; i < length(plan_.outputs); ++i) {
    call->shape.clear();
    for (const Formula& size : plan_.outputs[i].shape) call->shape.push_back(size.evaluate(call->sizes));
    call->outputs[i] = allocate(i, call->shape);
  }
  const std::shared_lock lock(weights_mutex_.get());
  require(is_prepared_, "the program's weights have not been prepared");
  std::unique_ptr<Pages> shared;
  if (workspace == nullptr && shared_workspaces_) {
    shared = shared_workspaces_->take();
    if (!shared) shared = std::make_unique<Pages>();
    workspace = shared.get();
  }
  call->executor.run(call->sizes, {call->inputs, call->outputs, weights_, prepared_, workspace}, team,
                     timeline);
  if (shared) shared_workspaces_->put_back(std::move(shared));
  calls_.put_back(std::move(call));
}

}  // namespace strop
