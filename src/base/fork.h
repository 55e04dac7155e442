#pragma once

#include <atomic>
#include <memory>
#include <mutex>

// A forked child has only the thread that called `fork`. What the others held stays locked there for ever,
// and what they were changing stays half changed. So short work delays a fork, and long work has locks that
// renew.

namespace strop {

/// How many forks lie between the first process and this one.
int fork_depth();

/// While one lives, `fork` waits. The caller of `fork` may hold any lock, Python's above all, so nothing
/// within may wait for the world outside strop, or make a second one.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

/// A mutex that a forked child finds unlocked.
template <class Mutex>
class Renewed {
 public:
  Mutex& get() {
    if (depth_ != fork_depth()) renew();
    return mutex_;
  }

 private:
  void renew() {
    const ForkDelay delay;
    const std::lock_guard lock(renewing_);
    if (depth_ == fork_depth()) return;
    std::construct_at(&mutex_);
    depth_ = fork_depth();
  }

  Mutex mutex_;
  std::mutex renewing_;
  std::atomic<int> depth_ = fork_depth();
};

}  // namespace strop
