#include "runtime/program.h"

#include <cstring>
#include <set>

#include "base/error.h"
#include "base/numbers.h"
#include "base/target.h"
#include "device/choice.h"
#include "runtime/gpu_program.h"
#include "runtime/perf_map.h"

namespace strop {
namespace {

/// A large weight is copied in parts, so that a mapped file can give back its memory in between.
constexpr int64_t copied_part_bytes = 8 << 20;

}  // namespace

Program::Program(Plan plan)
    : plan_(std::move(plan)), own_prepared_(plan_.prepared_bytes), prepared_(own_prepared_.data()) {
  name_kernels_for_perf(plan_);
}

Program::Program(Plan plan, const std::byte* prepared)
    : plan_(std::move(plan)), prepared_(const_cast<std::byte*>(prepared)), is_prepared_(true) {
  name_kernels_for_perf(plan_);
}

Program::~Program() = default;

std::string Program::device_name() const {
  return plan_.device.empty() && is_gpu_name(plan_.instructions) ? plan_.instructions : plan_.device;
}

void Program::require_runnable() const {
  if (is_gpu_name(plan_.instructions)) {
    within(fmt::format("the model was compiled for {}", plan_.instructions),
           [&] { find_gpu(device_name()); });
    return;
  }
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
  is_prepared_ = are_weights_uploaded_ = false;
  for (const WeightCopy& copy : plan_.copies) {
    for (int64_t done = 0; done < copy.bytes; done += copied_part_bytes) {
      std::memcpy(prepared_ + copy.offset + done, static_cast<const std::byte*>(all[copy.weight]) + done,
                  std::min(copied_part_bytes, copy.bytes - done));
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

/// A plan does not hold the sizes of prepared weights, so each reaches to the start of the next.
std::map<Place, std::string_view> Program::weights_of_a_run() const {
  std::set<int64_t> starts{plan_.prepared_bytes};
  std::map<Place, std::string_view> weights;
  for (const Phase* phase : {&plan_.prepare, &plan_.run}) {
    for (const Step& step : phase->steps) {
      for (const Place& place : step.buffers) {
        if (place.kind == Place::Kind::prepared) starts.insert(place.index);
        if (phase == &plan_.run && (place.kind == Place::Kind::prepared || place.kind == Place::Kind::weight))
          weights.try_emplace(place);
      }
    }
  }
  for (auto& [place, bytes] : weights) {
    if (place.kind == Place::Kind::weight) {
      bytes = {static_cast<const char*>(weights_.at(place.index)),
               static_cast<size_t>(plan_.weight_bytes.at(place.index))};
    } else if (const auto end = starts.upper_bound(place.index); end != starts.end()) {
      bytes = {reinterpret_cast<const char*>(prepared_) + place.index,
               static_cast<size_t>(*end - place.index)};
    }
  }
  return weights;
}

std::unique_ptr<Program::Call> Program::new_call() const {
  require_runnable();
  auto call = std::make_unique<Call>();
  if (!is_gpu_name(plan_.instructions)) call->executor = std::make_unique<Executor>(plan_.run, plan_.threads);
  call->sizes.resize(plan_.sizes.size());
  call->inputs.resize(plan_.inputs.size());
  call->outputs.resize(plan_.outputs.size());
  return call;
}

std::unique_ptr<Program::Call> Program::begin_call(std::span<const TensorView> inputs,
                                                   const AllocateOutput& allocate) {
  std::unique_ptr<Call> call = calls_.take();
  if (!call) call = new_call();
  bind_sizes(plan_, inputs, call->sizes);
  for (size_t i = 0; i < inputs.size(); ++i) call->inputs[i] = inputs[i].data;
  for (int i = 0; i < length(plan_.outputs); ++i) {
    call->shape.clear();
    for (const Formula& size : plan_.outputs[i].shape) call->shape.push_back(size.evaluate(call->sizes));
    call->outputs[i] = allocate(i, call->shape);
  }
  return call;
}

GpuProgram& Program::on_device(void* stream) {
  const std::lock_guard lock(device_mutex_.get());
  if (!gpu_) gpu_ = std::make_unique<GpuProgram>(*this);
  if (!are_weights_uploaded_) gpu_->upload_weights(stream);
  are_weights_uploaded_ = true;
  return *gpu_;
}

void Program::run_on_device(std::span<const TensorView> inputs, const AllocateOutput& allocate,
                            const DeviceCaller& caller, Timeline* timeline) {
  require<InputError>(plan_.instructions.starts_with("cuda") && !elsewhere,
                      "the tensors are on a CUDA device, but the model was compiled for {}",
                      elsewhere ? "a runner" : plan_.instructions);
  std::unique_ptr<Call> call = begin_call(inputs, allocate);
  const std::shared_lock lock(weights_mutex_.get());
  require(is_prepared_, "the program's weights have not been prepared");
  on_device(caller.stream).run(call->sizes, inputs, call->outputs, &caller, timeline);
  calls_.put_back(std::move(call));
}

void Program::run(std::span<const TensorView> inputs, const AllocateOutput& allocate, Team team,
                  Timeline* timeline, Pages* workspace) {
  if (elsewhere) {
    elsewhere(inputs, allocate, timeline);
    return;
  }
  std::unique_ptr<Call> call = begin_call(inputs, allocate);
  const std::shared_lock lock(weights_mutex_.get());
  require(is_prepared_, "the program's weights have not been prepared");
  if (!call->executor) {
    on_device(nullptr).run(call->sizes, inputs, call->outputs, nullptr, timeline);
    calls_.put_back(std::move(call));
    return;
  }
  std::unique_ptr<Pages> shared;
  if (workspace == nullptr && shared_workspaces_) {
    shared = shared_workspaces_->take();
    if (!shared) shared = std::make_unique<Pages>();
    workspace = shared.get();
  }
  call->executor->run(call->sizes, {call->inputs, call->outputs, weights_, prepared_, workspace}, team,
                      timeline);
  if (shared) shared_workspaces_->put_back(std::move(shared));
  calls_.put_back(std::move(call));
}

}  // namespace strop
