#include "base/fork.h"

#include <pthread.h>

#include <thread>

namespace strop {
namespace {

std::atomic<int> depth = 0;
std::atomic<int> delays = 0;  // living ForkDelays
std::atomic<int> waiting_forks = 0;

void wait_for_none(const std::atomic<int>& count) {
  while (count != 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void before_fork() {
  ++waiting_forks;
  wait_for_none(delays);
}

void in_parent() { --waiting_forks; }

void in_child() {
  ++depth;
  delays = 0;
  waiting_forks = 0;
}

[[maybe_unused]] const int registered = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

int fork_depth() { return depth.load(std::memory_order_relaxed); }

/// A delay and a fork each count themselves before they look for the other, so they cannot both go ahead. The
/// delay is the one to step back.
ForkDelay::ForkDelay() {
  ++delays;
  while (waiting_forks != 0) {
    --delays;
    wait_for_none(waiting_forks);
    ++delays;
  }
}

ForkDelay::~ForkDelay() { --delays; }

}  // namespace strop
