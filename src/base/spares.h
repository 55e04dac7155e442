#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"

namespace strop {

/// Working state that concurrent calls each take one of, and leave for later calls.
template <class State>
class Spares {
 public:
  /// Null if all are taken.
  std::unique_ptr<State> take() {
    const ForkDelay delay;
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<State> state = std::move(idle_.back());
    idle_.pop_back();
    return state;
  }

  void put_back(std::unique_ptr<State> state) {
    const ForkDelay delay;
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(state));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<State>> idle_;
};

}  // namespace strop
