#include "runtime/program.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/target.h"
#include "device/choice.h"
#include "runtime/gpu_program.h"
#include "runtime/perf_map.h"
#include "runtime/prepare.h"

namespace strop {
Program::Program(Plan plan) : plan_(std::move(plan)), run_(plan_.run) {
  name_kernels_for_perf(plan_);
  std::map<int64_t, int64_t> numbers = prepared_sizes(plan_);
  for (int next = plan_.weight_count + length(plan_.constants); auto& [offset, number] : numbers)
    number = next++;
  for (Step& step : run_.steps) {
    for (Place& place : step.buffers) {
      if (place.kind == Place::Kind::prepared) place = {Place::Kind::weight, numbers.at(place.index)};
    }
  }
}

Program::Program(Plan plan, const std::byte* prepared)
    : plan_(std::move(plan)),
      run_(plan_.run),
      prepared_(const_cast<std::byte*>(prepared)),
      is_prepared_(true) {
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
  if (plan_.prepares_on_device) {
    prepare_on_device(weights, nullptr);
    return;
  }
  std::vector<const void*> all(weights.begin(), weights.end());
  for (const std::string& constant : plan_.constants) all.push_back(constant.data());

  const std::unique_lock lock(weights_mutex_.get());
  is_prepared_ = are_weights_uploaded_ = false;
  stored_.clear();  // first, so that the old and the new are never held together
  stored_ = prepare_weights(plan_, all, team, release);
  for (const auto& [offset, bytes] : prepared_sizes(plan_)) all.push_back(stored_[offset].get());
  weights_ = std::move(all);
  is_prepared_ = true;
}

void Program::prepare_on_device(std::span<const void* const> weights, const DeviceCaller* caller) {
  const std::unique_lock lock(weights_mutex_.get());
  if (!gpu_) gpu_ = std::make_unique<GpuProgram>(*this);
  is_prepared_ = false;
  gpu_->prepare(weights, caller);
  is_prepared_ = are_weights_uploaded_ = true;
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

std::map<Place, std::string_view> Program::weights_of_a_run() const {
  const std::map<int64_t, int64_t> sizes = prepared_sizes(plan_);
  std::map<Place, std::string_view> weights;
  const auto add = [&](const Place& place, const void* data, int64_t bytes) {
    weights[place] = {static_cast<const char*>(data), data != nullptr ? static_cast<size_t>(bytes) : 0};
  };
  for (const Step& step : plan_.run.steps) {
    for (const Place& place : step.buffers) {
      const int64_t index = place.index;
      if (place.kind == Place::Kind::weight) add(place, weights_.at(index), plan_.weight_bytes.at(index));
      if (place.kind == Place::Kind::prepared)
        add(place, prepared_ != nullptr ? prepared_ + index : stored_.at(index).get(), sizes.at(index));
    }
  }
  return weights;
}

std::unique_ptr<Program::Call> Program::new_call() const {
  require_runnable();
  auto call = std::make_unique<Call>();
  if (!is_gpu_name(plan_.instructions)) call->executor = std::make_unique<Executor>(run_, plan_.threads);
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
  if (are_weights_uploaded_) return *gpu_;
  require(stream == nullptr || !device_named(device_name()).is_capturing(stream), "{}",
          too_early_for_capture);
  if (!gpu_) gpu_ = std::make_unique<GpuProgram>(*this);
  gpu_->upload_weights(stream);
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
  call->executor->run(call->sizes, {call->inputs, call->outputs, weights_, prepared_, workspace}, team,
                      timeline);

  calls_.put_back(std::move(call));
}

}  // namespace strop
