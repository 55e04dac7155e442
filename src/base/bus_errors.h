#pragma once

#include <atomic>
#include <cstddef>

namespace strop {

/// While one lives, a read of its mapping does not end the process with SIGBUS, as a read beyond the end of a
/// truncated file would. The whole mapping turns into zeros instead, and `has_faulted` says so.
/// Any other SIGBUS goes to the handler that the process had before.
class BusErrorTrap {
 public:
  BusErrorTrap(void* mapping, size_t size);
  BusErrorTrap(const BusErrorTrap&) = delete;
  BusErrorTrap& operator=(const BusErrorTrap&) = delete;
  ~BusErrorTrap();

  bool has_faulted() const { return entry_->has_faulted; }

  /// A node of the list that the signal handler walks without a lock. So it is reused, and never freed.
  struct Entry {
    std::atomic<bool> is_taken = true;
    std::atomic<bool> has_faulted = false;
    std::atomic<char*> start = nullptr;  ///< null while the size is not valid
    std::atomic<size_t> size = 0;
    Entry* next = nullptr;
  };

 private:
  Entry* entry_;
};

}  // namespace strop
