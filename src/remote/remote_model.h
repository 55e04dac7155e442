#pragma once

#include "artifact/file.h"
#include "remote/runner.h"
#include "runtime/flow_runner.h"

namespace strop {

/// Bytes that go to whichever worker needs them.
struct Payload {
  std::vector<std::string_view> parts;
  std::shared_ptr<const void> owner{};
  MappedFiles files{};  ///< in which parts lie
  RemoteHandle handle = new_remote_handle();
};

/// A model that runs on a runner's devices. It is sent when it is first called, and again if its worker is
/// lost.
class RemoteModel {
 public:
  /// The numbers of the model and the block in `install` are filled in when it is sent.
  RemoteModel(std::shared_ptr<Runner> runner, Payload payload, worker::Install install)
      : runner_(std::move(runner)), payload_(std::move(payload)), install_(std::move(install)) {}

  /// Takes views of the weights that `program` has prepared here, so that must outlive the result.
  static RemoteModel of(std::shared_ptr<Runner> runner, const Program& program);

  /// Runs an artifact. Returns the form of each output.
  std::vector<Form> run(std::span<const Argument> arguments, const Caller& caller) const;
  /// Runs a plan. Without `allocate` the outputs stay there.
  void run(std::span<const TensorView> inputs, const AllocateOutput& allocate, Timeline* timeline) const;

  /// Calls it there for this long, and returns the seconds of each call.
  std::vector<double> time(std::span<const Argument> arguments, double seconds) const;

 private:
  worker::Result call(worker::Call call, std::span<const Argument> arguments) const;
  /// Uploads and installs it, unless that worker has it.
  void place(Connection& worker) const;

  std::shared_ptr<Runner> runner_;
  Payload payload_;
  worker::Install install_;
  RemoteHandle handle_ = new_remote_handle();
};

/// From now on, the program's runs are those of `model`.
void run_elsewhere(Program& program, RemoteModel model);

Peaks measure_peaks(Runner& runner, int threads);

}  // namespace strop
