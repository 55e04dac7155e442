#pragma once

#include <chrono>

namespace strop {

/// Seconds on the steady clock, which all threads share.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Seconds since it was made.
class Stopwatch {
 public:
  double elapsed() const { return now() - start_; }

 private:
  double start_ = now();
};

}  // namespace strop
