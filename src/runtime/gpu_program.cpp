#include "runtime/gpu_program.h"

#include "base/numbers.h"
#include "device/choice.h"
#include "runtime/faults.h"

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
  int64_t end = 0;
  for (const auto& [place, bytes] : program.weights_of_a_run())
    offsets_[place] = std::exchange(end, end + round_up(std::ssize(bytes), cache_line_bytes));
  weights_ = device_.allocate(end);
  for (Step& step : phase_.steps) {
    for (Place& place : step.buffers) {
      if (offsets_.contains(place)) place = {Place::Kind::prepared, offsets_[place]};
    }
  }
}

void GpuProgram::upload_weights(Stream stream) {
  if (offsets_.empty()) return;
  device_.wait_for_all_streams();  // earlier calls may still read the old ones
  for (const auto& [place, bytes] : program_.weights_of_a_run())
    device_.upload(weights_.get() + offsets_.at(place), bytes.data(), std::ssize(bytes), stream);
  device_.wait(stream);  // for the sake of other streams
}

std::byte* GpuProgram::own_memory(Call& call, int64_t bytes) {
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
  std::unique_ptr<Call> call = calls_.take();
  if (!call) call = std::make_unique<Call>(Call{GpuExecutor(phase_, device_)});
  try {
    run(*call, sizes, inputs, outputs, caller, timeline);
  } catch (const Error&) {  // its kernels are worth keeping, and it may have a fault to report
    calls_.put_back(std::move(call));
    throw;
  }
  calls_.put_back(std::move(call));
}

void GpuProgram::run(Call& call, std::span<const int64_t> sizes, std::span<const TensorView> inputs,
                     std::span<void* const> outputs, const DeviceCaller* caller, Timeline* timeline) {
  Stream stream = caller != nullptr ? caller->stream : nullptr;
  report_earlier_faults(call.executor, stream);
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

  std::byte* memory =
      caller != nullptr ? static_cast<std::byte*>(caller->allocate_workspace(end)) : own_memory(call, end);
  for (const auto& [number, offset, bytes] : staged_inputs) {
    (device_.*(is_on_host(number) ? &Device::upload : &Device::copy))(memory + offset, sources[number], bytes,
                                                                      stream);
    sources[number] = memory + offset;
  }
  for (const Staged& output : staged_outputs) results[output.number] = memory + output.offset;
  call.executor.run({.inputs = sources, .outputs = results, .prepared = weights_.get()}, memory, stream,
                    timeline);
  for (const auto& [number, offset, bytes] : staged_outputs)
    (device_.*(caller == nullptr ? &Device::download : &Device::copy))(outputs[number], memory + offset,
                                                                       bytes, stream);
  if (caller != nullptr) return;
  device_.wait(stream);
  call.executor.report_faults(stream);
}

}  // namespace strop
