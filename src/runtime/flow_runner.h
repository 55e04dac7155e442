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
  /// Whether the caller may give its memory, which no other input overlaps, for an output of the same shape.
  /// A write to it then costs only what it writes.
  bool is_donated = false;
};

/// What the caller provides for a run, beside its inputs.
struct Caller {
  /// Memory for an output, which is row-major unless its importer asked for another order. For a sequence it
  /// is called once for each element, in order. For a tensor it may be called again.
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

  /// From now on it shares its workspace with all flows that ask for this, which suits those that take turns.
  /// The memory lasts as long as any of them. No call may be under way.
  void share_workspace();

  const Flow& flow() const { return flow_; }

  /// Those in which its programs read weights. They must outlive it. A run fails if one has changed.
  MappedFiles files;

 private:
  class Call;

  Flow flow_;
  std::vector<Program*> programs_;
  std::atomic<uint64_t> draws_ = 0;  // of seeds that follow from a number
  Spares<Call> calls_;
  std::shared_ptr<Spares<Pages>> shared_workspaces_;
  /// Of the main block: the last action that may start the call again, and so needs the inputs as they came.
  const Action* last_assumption_ = nullptr;
};

}  // namespace strop
