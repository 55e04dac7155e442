#include "remote/remote_model.h"

#include "artifact/package.h"
#include "base/interrupt.h"
#include "base/numbers.h"

namespace strop {
namespace {

/// The most that one message uploads.
constexpr size_t piece_bytes = 8 << 20;

worker::Reply ask(Connection& worker, worker::Request request) {
  worker::Reply reply = worker.ask(std::move(request), poll_interrupt);
  worker::require_success(reply);
  return reply;
}

void upload(Connection& worker, const Payload& payload) {
  worker::Upload piece{.block = *payload.handle};
  for (const std::string_view part : payload.parts) piece.total += std::ssize(part);
  const auto send = [&] {
    ask(worker, {.upload = piece});
    piece.offset += std::ssize(piece.bytes);
    piece.bytes.clear();
  };
  for (std::string_view part : payload.parts) {
    while (!part.empty()) {
      if (piece.bytes.size() == piece_bytes) send();
      const std::string_view fitting = part.substr(0, piece_bytes - piece.bytes.size());
      piece.bytes += fitting;
      part.remove_prefix(fitting.size());
    }
  }
  send();
}

/// An input of which only the sizes are read has no data.
std::string_view bytes_in(const TensorView& tensor) {
  if (tensor.data == nullptr) return {};
  return {static_cast<const char*>(tensor.data), static_cast<size_t>(bytes_of(tensor.dtype, tensor.shape))};
}

Digest digest_of(std::span<const Argument> arguments) {
  Digest digest;
  for (const auto& [form, tensors, is_donated] : arguments) {
    digest = digest.then(static_cast<int64_t>(form)).then(std::ssize(tensors));
    for (const TensorView& tensor : tensors) {
      digest = digest.then(strop::digest_of(bytes_in(tensor))).then(static_cast<int64_t>(tensor.dtype));
      for (const int64_t size : tensor.shape) digest = digest.then(size);
    }
  }
  return digest;
}

std::vector<worker::Item> items_of(std::span<const Argument> arguments) {
  std::vector<worker::Item> items;
  for (const auto& [form, tensors, is_donated] : arguments) {
    worker::Item& item = items.emplace_back(worker::Item{form});
    for (const TensorView& tensor : tensors)
      item.tensors.push_back(
          {tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}, std::string(bytes_in(tensor))});
  }
  return items;
}

void deliver(const std::vector<worker::Item>& outputs, const decltype(Caller::allocate)& allocate) {
  for (int output = 0; output < length(outputs); ++output) {
    for (const auto& [dtype, shape, bytes] : outputs[output].tensors) {
      require(bytes_of(dtype, shape) == std::ssize(bytes), "the worker sent an output of the wrong size");
      std::ranges::copy(bytes, static_cast<char*>(allocate(output, outputs[output].form, dtype, shape)));
    }
  }
}

}  // namespace

RemoteModel RemoteModel::of(std::shared_ptr<Runner> runner, const Program& program) {
  Data data;
  StoredPlan plan = with_weights_in(data, program);
  return {std::move(runner), {data.parts()}, {.plan = std::move(plan)}};
}

void RemoteModel::place(Connection& worker) const {
  if (worker.objects.contains(*handle_)) return;
  if (!worker.objects.contains(*payload_.handle))
    while_unchanged(payload_.files, [&] { upload(worker, payload_); });
  worker.objects[*payload_.handle] = {payload_.handle};
  worker::Install install = install_;
  if (install.plan) install.device = install.plan->plan.device;
  install.model = *handle_;
  install.block = *payload_.handle;
  ask(worker, {.install = std::move(install)});
  worker.objects[*handle_] = {handle_};
}

worker::Result RemoteModel::call(worker::Call call, std::span<const Argument> arguments) const {
  const Digest inputs = digest_of(arguments);
  call.model = *handle_;
  worker::Reply reply;
  runner_->devices.use(
      [&](Connection& worker) {
        place(worker);
        worker::Request request{.call = call};
        // The worker keeps the inputs of the last call, so equal ones are not sent again.
        if (worker.objects.at(*handle_).inputs != inputs) request.call->inputs = items_of(arguments);
        reply = worker.ask(std::move(request), poll_interrupt);
        worker.objects.at(*handle_).inputs = inputs;
      },
      poll_interrupt);
  worker::require_success(reply);
  return std::move(reply.result);
}

std::vector<Form> RemoteModel::run(std::span<const Argument> arguments, const Caller& caller) const {
  const std::vector<worker::Item> outputs = call({.gives_outputs = true}, arguments).outputs;
  deliver(outputs, caller.allocate);
  std::vector<Form> forms;
  for (const worker::Item& output : outputs) forms.push_back(output.form);
  return forms;
}

void RemoteModel::run(std::span<const TensorView> inputs, const AllocateOutput& allocate,
                      Timeline* timeline) const {
  std::vector<Argument> arguments;
  for (const TensorView& input : inputs) arguments.push_back({Form::tensor, {&input, 1}});
  worker::Result result =
      call({.gives_outputs = allocate != nullptr, .gives_timeline = timeline != nullptr}, arguments);
  deliver(result.outputs,
          [&](int output, Form, DType, std::span<const int64_t> shape) { return allocate(output, shape); });
  if (timeline != nullptr) *timeline = std::move(result.timeline);
}

std::vector<double> RemoteModel::time(std::span<const Argument> arguments, double seconds) const {
  return call({.seconds = seconds}, arguments).seconds;
}

void run_elsewhere(Program& program, RemoteModel model) {
  program.elsewhere = [model = std::move(model)](std::span<const TensorView> inputs,
                                                 const AllocateOutput& allocate, Timeline* timeline) {
    model.run(inputs, allocate, timeline);
  };
}

Peaks measure_peaks(Runner& runner, int threads) {
  Peaks peaks;
  runner.devices.use([&](Connection& worker) { peaks = ask(worker, {.peaks = threads}).peaks; },
                     poll_interrupt);
  return peaks;
}

}  // namespace strop
