#include "base/interrupt.h"

#include <atomic>

#include "base/clock.h"

namespace strop {
namespace {

constexpr double seconds_between_polls = 0.05;

std::atomic<void (*)()> interrupt_handler = nullptr;

}  // namespace

void poll_interrupt() {
  thread_local double next = 0;
  const auto handler = interrupt_handler.load();
  if (handler == nullptr || now() < next) return;
  handler();
  next = now() + seconds_between_polls;
}

void set_interrupt_handler(void (*handler)()) { interrupt_handler = handler; }

}  // namespace strop
