#pragma once

#include "base/numbers.h"

namespace strop {

/// How long one thing usually takes on this machine. For seconds at a time, a shared one runs at half its
/// speed, and then other schedules win: on Zen 4, one that is otherwise 10% slower was 30% faster.
class Pace {
 public:
  /// Notes one more time, and returns whether it is far above the usual.
  bool is_disturbed(double seconds) {
    constexpr size_t memory = 200;
    constexpr double calm_share = 0.25;  // of the times, at least
    constexpr double margin = 1.3;
    if (times_.size() == memory) times_.erase(times_.begin());
    times_.push_back(seconds);
    return seconds > margin * quantile(times_, calm_share);
  }

 private:
  std::vector<double> times_;
};

}  // namespace strop
