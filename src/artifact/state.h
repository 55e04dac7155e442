#pragma once

#include "artifact/contents.h"
#include "base/fork.h"
#include "runtime/flow_runner.h"

namespace strop {

/// One caller's copy of the buffers that a model writes to. Its calls take turns.
class State {
 public:
  /// Its next call finds the buffers as they were saved.
  void reset();

  /// Runs a flow whose last inputs are the buffers, and whose last outputs are their new values. `data` holds
  /// the saved ones.
  void run(FlowRunner& runner, std::span<const StoredBuffer> buffers, std::string_view data,
           std::span<const Argument> arguments, const Caller& caller);

 private:
  Renewed<std::mutex> mutex_;
  std::vector<Held> tensors_;
  bool is_reset_ = true;
};

}  // namespace strop
