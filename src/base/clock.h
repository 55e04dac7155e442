#pragma once

#include <chrono>

namespace strop {

/// Seconds since it was made.
class Stopwatch {
 public:
  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace strop
