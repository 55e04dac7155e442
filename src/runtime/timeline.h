#pragma once

#include <cstdint>
#include <vector>

namespace strop {

/// What each thread did in one run of a phase. Times are seconds on the steady clock.
struct Timeline {
  struct Span {
    int step = 0;
    int64_t work_items = 0;  ///< that this thread ran
    double start = 0;
    double worked = 0;  ///< when it found no more work items
    double end = 0;     ///< when it saw that all were done
  };
  std::vector<int64_t> sizes;
  /// By thread, a span for each step in the order that they ran. Empty for a thread that took no part.
  std::vector<std::vector<Span>> threads;
};

/// A step starts when the first thread sees the one before it done, and ends when the first sees it done. So
/// the times add up to the run's, even if a thread lost its core on the way.
std::vector<double> seconds_by_step(const Timeline& timeline, int steps);

/// While one exists, it adds up the time that its thread spends in generated code.
class KernelMeter {
 public:
  KernelMeter();
  KernelMeter(const KernelMeter&) = delete;
  KernelMeter& operator=(const KernelMeter&) = delete;
  ~KernelMeter();

  /// This thread's, or null.
  static KernelMeter* current();

  double seconds = 0;

 private:
  KernelMeter* outer_;
};

}  // namespace strop
