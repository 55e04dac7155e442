#pragma once

#include "base/mapped_file.h"
#include "runtime/flow.h"
#include "runtime/held.h"
#include "runtime/program.h"

namespace strop {

/// One input of a call: nothing, one tensor, or any number in a sequence.
struct Argument {
  Form form = Form::nothing;
  std::span<const TensorView> tensors{};
};

/// What the caller provides for a run, beside its inputs.
struct Caller {
  /// Row-major memory for an output. For a sequence it is called once for each element, in order.
  std::function<void*(int output, Form form, DType dtype, std::span<const int64_t> shape)> allocate;
  Team team = Team::own;
  /// Called now and then during a long loop, which it may end by throwing.
  std::function<void()> poll{};
  /// Called after each program, with its inputs and what its threads did.
  std::function<void(int program, std::span<const TensorView>, Timeline&&)> observe{};
};

/// Runs a flow from any number of threads. Its programs share one workspace in each call.
class FlowRunner {
 public:
  /// `programs` are by number, and must outlive it.
  FlowRunner(Flow flow, std::vector<Program*> programs);
  ~FlowRunner();

  /// Throws a WrongAssumption where the call needs another flow.
  void run(std::span<const Argument> arguments, const Caller& caller);

  const Flow& flow() const { return flow_; }

  /// Those in which its programs read weights. They must outlive it. A run fails if one has changed.
  MappedFiles files;

 private:
  class Call;

  Flow flow_;
  std::vector<Program*> programs_;
  std::atomic<uint64_t> draws_ = 0;  // of seeds that follow from a number
  Spares<Call> calls_;
};

}  // namespace strop
