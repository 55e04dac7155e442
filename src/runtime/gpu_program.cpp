#include "runtime/gpu_program.h"

#include "base/numbers.h"
#include "device/choice.h"
#include "runtime/faults.h"
#include "runtime/prepare.h"

namespace strop {
namespace {

/// Kernels load up to this many bytes at once.
constexpr uintptr_t alignment = 16;

bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % alignment == 0; }

void report_earlier_faults(GpuExecutor& executor, Stream stream) {
  constexpr std::string_view where = "in an earlier call on the device";
  try {
    executor.report_faults(stream);
  } catch (const BadIndex& error) {
    fail<BadIndex>("{}: {}", where, error.what());
  } catch (const Error&) {
    within(where, [] { throw; });
  }
}

/// A tensor that kernels cannot use where it is, and its place in the call's memory.
struct Staged {
  size_t number;
  int64_t offset;
  int64_t bytes;
};

int64_t bytes_at(const Port& port, std::span<const int64_t> sizes) {
  int64_t bytes = size_of(port.dtype);
  for (const Formula& size : port.shape) bytes *= size.evaluate(sizes);
  return bytes;
}

}  // namespace

GpuProgram::GpuProgram(const Program& program)
    : program_(program), device_(device_named(program.device_name())), phase_(program.plan().run) {
  const Plan& plan = program.plan();
  const std::map<int64_t, int64_t> sizes = prepared_sizes(plan);
  int64_t end = 0;
  const auto keep = [&](Place& place, int64_t bytes) {
    if (offsets_.try_emplace(place, end).second) end += round_up(bytes, cache_line_bytes);
    place = {Place::Kind::prepared, offsets_[place]};
  };
  for (Step& step : phase_.steps) {
    for (Place& place : step.buffers) {
      if (place.kind == Place::Kind::weight)
        keep(place, plan.weight_bytes.at(place.index));
      else if (place.kind == Place::Kind::prepared)
        keep(place, sizes.at(place.index));
    }
  }
  if (plan.prepares_on_device) preparation_ = plan.prepare;
  std::map<int64_t, int64_t> slots;  // of the prepared weights that no run reads
  for (Step& step : preparation_.steps) {
    for (Place& place : step.buffers) {
      if (place.kind == Place::Kind::weight && place.index < plan.weight_count) {
        place.kind = Place::Kind::input;
      } else if (place.kind == Place::Kind::weight) {
        keep(place, std::ssize(plan.constants.at(place.index - plan.weight_count)));
      } else if (offsets_.contains(place)) {
        keep(place, 0);
      } else if (place.kind == Place::Kind::prepared) {
        if (slots.try_emplace(place.index, length(preparation_.slots)).second)
          preparation_.slots.push_back({Formula{{{Formula::Code::constant, sizes.at(place.index)}}}});
        place = {Place::Kind::slot, slots[place.index]};
      }
    }
  }
  weights_ = device_.allocate(end);
}

std::byte* GpuProgram::address_of_kept(const Place& place) const {
  return weights_.get() + offsets_.at(place);
}

void GpuProgram::upload_constants() {
  const Plan& plan = program_.plan();
  const auto upload = [&](const Place& place, int64_t weight) {
    if (weight < plan.weight_count || !offsets_.contains(place)) return;
    const std::string& bytes = plan.constants.at(weight - plan.weight_count);
    device_.upload(address_of_kept(place), bytes.data(), std::ssize(bytes), nullptr);
  };
  for (const WeightCopy& copy : plan.copies) upload({Place::Kind::prepared, copy.offset}, copy.weight);
  for (int i = 0; i < length(plan.constants); ++i)
    upload({Place::Kind::weight, plan.weight_count + i}, plan.weight_count + i);
}

void GpuProgram::prepare(std::span<const void* const> weights, const DeviceCaller* caller) {
  Stream stream = caller != nullptr ? caller->stream : nullptr;
  const bool is_captured = free_unless_capturing(caller);
  if (!preparer_) {
    upload_constants();
    preparer_.emplace(GpuExecutor(preparation_, device_));
  }
  Call& call = *preparer_;
  if (!is_captured) device_.wait_for_all_streams();  // which may still read the old ones, or write the new
  for (const WeightCopy& copy : program_.plan().copies) {
    if (copy.weight < std::ssize(weights))
      device_.copy(address_of_kept({Place::Kind::prepared, copy.offset}), weights[copy.weight], copy.bytes,
                   stream);
  }
  GpuExecutor& executor = call.executor;
  executor.queue_steps({.inputs = weights, .prepared = weights_.get()},
                       workspace_for(call, caller, executor.resize({})), stream);
  if (is_captured) return;
  device_.wait(stream);  // for the sake of other streams
  call.memory = nullptr;
  executor.report_faults(stream);
}

bool GpuProgram::free_unless_capturing(const DeviceCaller* caller) {
  if (caller != nullptr) {
    device_.put_off_frees();
    if (device_.is_capturing(caller->stream)) return true;
  }
  device_.free_unused();
  return false;
}

void GpuProgram::upload_weights(Stream stream) {
  if (offsets_.empty()) return;
  device_.wait_for_all_streams();  // earlier calls may still read the old ones
  for (const auto& [place, bytes] : program_.weights_of_a_run())
    device_.upload(address_of_kept(place), bytes.data(), std::ssize(bytes), stream);
  device_.wait(stream);  // for the sake of other streams
}

std::byte* GpuProgram::workspace_for(Call& call, const DeviceCaller* caller, int64_t bytes) {
  if (caller != nullptr) return static_cast<std::byte*>(caller->allocate_workspace(bytes));
  if (const int64_t before = call.bytes; !call.memory || bytes > before) {
    call.memory = nullptr;
    call.bytes = 0;
    const int64_t wanted = std::max(bytes, before + before / 4);  // sizes often creep up
    call.memory = device_.allocate(wanted);
    call.bytes = wanted;
  }
  return call.memory.get();
}

void GpuProgram::run(std::span<const int64_t> sizes, std::span<const TensorView> inputs,
                     std::span<void* const> outputs, const DeviceCaller* caller, Timeline* timeline) {
  const bool is_captured = free_unless_capturing(caller);
  std::unique_ptr<Call> call = calls_.take();
  require(call || !is_captured, "{}", too_early_for_capture);
  if (!call) call = std::make_unique<Call>(Call{GpuExecutor(phase_, device_)});
  try {
    run(*call, sizes, inputs, outputs, caller, is_captured, timeline);
  } catch (const Error&) {  // its kernels are worth keeping, and it may have a fault to report
    calls_.put_back(std::move(call));
    throw;
  }
  calls_.put_back(std::move(call));
}

void GpuProgram::run(Call& call, std::span<const int64_t> sizes, std::span<const TensorView> inputs,
                     std::span<void* const> outputs, const DeviceCaller* caller, bool is_captured,
                     Timeline* timeline) {
  Stream stream = caller != nullptr ? caller->stream : nullptr;
  if (!is_captured) report_earlier_faults(call.executor, stream);
  const auto is_on_host = [&](size_t input) { return caller == nullptr || caller->is_on_host.at(input); };

  int64_t end = call.executor.resize(sizes);
  const auto staged = [&](size_t number, int64_t bytes) {
    return Staged{number, std::exchange(end, end + round_up(bytes, cache_line_bytes)), bytes};
  };
  std::vector<Staged> staged_inputs;
  std::vector<Staged> staged_outputs;
  std::vector<const void*> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const void* data = sources.emplace_back(inputs[i].data);
    if (data != nullptr && (is_on_host(i) || !is_aligned(data)))
      staged_inputs.push_back(staged(i, bytes_of(inputs[i].dtype, inputs[i].shape)));
  }
  std::vector<void*> results(outputs.begin(), outputs.end());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (caller == nullptr || !is_aligned(outputs[i]))
      staged_outputs.push_back(staged(i, bytes_at(program_.plan().outputs[i], sizes)));
  }

  std::byte* memory = workspace_for(call, caller, end);
  for (const auto& [number, offset, bytes] : staged_inputs) {
    (device_.*(is_on_host(number) ? &Device::upload : &Device::copy))(memory + offset, sources[number], bytes,
                                                                      stream);
    sources[number] = memory + offset;
  }
  for (const Staged& output : staged_outputs) results[output.number] = memory + output.offset;
  const Addresses addresses{.inputs = sources, .outputs = results, .prepared = weights_.get()};
  is_captured ? call.executor.queue_steps(addresses, memory, stream)
              : call.executor.run(addresses, memory, stream, timeline);
  for (const auto& [number, offset, bytes] : staged_outputs)
    (device_.*(caller == nullptr ? &Device::download : &Device::copy))(outputs[number], memory + offset,
                                                                       bytes, stream);
  if (caller != nullptr) return;
  device_.wait(stream);
  call.executor.report_faults(stream);
}

}  // namespace strop
