#include "worker/peaks.h"

#include <algorithm>

#include "base/target.h"
#include "runtime/memory.h"
#include "worker/processor.h"

namespace strop {

Peaks measure_peaks(int threads, Team team) {
  constexpr int attempts = 5;
  constexpr int64_t most_bytes = 1 << 30;
  // More threads than cores would take turns, and the rates of their turns must not be added.
  const Target target = make_target("native", std::min(threads, available_cores()));
  Peaks peaks;
  for (int i = 0; i < attempts; ++i)
    peaks.flops = std::max(peaks.flops, worker::peak_flops(target.lanes, target.threads, team));
  const int64_t l2 = target.l2_bytes * target.threads;
  const int64_t l3 = std::max(target.l3_bytes, l2);
  // Each level is timed on a buffer that it holds with ease, and that the one before it does not.
  const auto add = [&](const char* name, int64_t holds, int64_t streamed) {
    const double bandwidth =
        worker::peak_bandwidth(std::min(streamed, most_bytes), target.lanes, target.threads, team);
    peaks.levels.push_back({name, holds, bandwidth});
  };
  add("L2", l2, l2 / 2);
  add("L3", l3, std::min(3 * l2, l3));
  add("memory", addressable_bytes, 6 * l3);
  return peaks;
}

}  // namespace strop
