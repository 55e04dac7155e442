#pragma once

#include <deque>

#include "artifact/package.h"
#include "runtime/flow_runner.h"

namespace strop {

/// A call to tune on: made-up floats, and integers that suit a mask, a divisor and an index of a table.
class ExampleCall {
 public:
  explicit ExampleCall(const Interface& interface);

  std::vector<Argument> arguments;

 private:
  Heap heap_;
  std::deque<Held> tensors_;
  std::deque<TensorView> views_;
};

}  // namespace strop
