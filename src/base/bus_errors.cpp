#include "base/bus_errors.h"

#include <sys/mman.h>

#include <csignal>
#include <cstdint>
#include <mutex>

#include "base/fork.h"

namespace strop {
namespace {

using Entry = BusErrorTrap::Entry;

std::atomic<Entry*> entries = nullptr;
struct sigaction earlier_action{};

bool replace_with_zeros(const void* address) {
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    char* start = entry->start;
    const size_t size = entry->size;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= size || entry->start != start) continue;
    entry->has_faulted = true;  // before any thread can read a zero
    return mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;  // and was not sent by a process
  if (is_fault && replace_with_zeros(info->si_addr)) return;
  if (earlier_action.sa_handler == SIG_IGN && !is_fault) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, info, context);
  } else {
    earlier_action.sa_handler(number);
  }
}

void install_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigaction(SIGBUS, &action, &earlier_action);
}

Entry* take_entry() {
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (!entry->is_taken.exchange(true)) return entry;
  }
  auto* entry = new Entry{.next = entries};
  while (!entries.compare_exchange_weak(entry->next, entry)) {
  }
  return entry;
}

}  // namespace

BusErrorTrap::BusErrorTrap(void* mapping, size_t size) : entry_(take_entry()) {
  static std::once_flag installed;
  const ForkDelay delay;
  std::call_once(installed, install_handler);
  entry_->has_faulted = false;
  entry_->size = size;
  entry_->start = static_cast<char*>(mapping);
}

BusErrorTrap::~BusErrorTrap() {
  entry_->start = nullptr;
  entry_->is_taken = false;
}

}  // namespace strop
