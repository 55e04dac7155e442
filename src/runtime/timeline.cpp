#include "runtime/timeline.h"

#include <algorithm>
#include <utility>

namespace strop {
namespace {

thread_local KernelMeter* meter = nullptr;

}  // namespace

std::vector<double> seconds_by_step(const Timeline& timeline, int steps) {
  std::vector<double> seconds(steps);
  const std::vector<Timeline::Span>& own = timeline.threads.at(0);
  const auto earliest = [&](size_t position, double Timeline::Span::* moment) {
    double first = own[position].*moment;
    for (const std::vector<Timeline::Span>& spans : timeline.threads) {
      if (!spans.empty()) first = std::min(first, spans[position].*moment);
    }
    return first;
  };
  for (size_t i = 0; i < own.size(); ++i) {
    const double start = i == 0 ? earliest(0, &Timeline::Span::start) : earliest(i - 1, &Timeline::Span::end);
    seconds[own[i].step] += earliest(i, &Timeline::Span::end) - start;
  }
  return seconds;
}

KernelMeter::KernelMeter() : outer_(std::exchange(meter, this)) {}
KernelMeter::~KernelMeter() { meter = outer_; }
KernelMeter* KernelMeter::current() { return meter; }

}  // namespace strop
