#pragma once

#include <deque>
#include <span>

#include "runtime/places.h"
#include "runtime/threads.h"
#include "runtime/timeline.h"
#include "runtime/work_sharing.h"

namespace strop {

/// Runs a phase's steps in one parallel region, for one caller at a time. It owns their temporary memory,
/// and allocates only when sizes grow past any that it has seen.
class Executor {
 public:
  /// `phase` must outlive it.
  Executor(const Phase& phase, int threads);

  /// Throws an InputError if a kernel meets a fault. No later step runs then, so none can spoil a state.
  void run(std::span<const int64_t> sizes, const Addresses& addresses, Team team,
           Timeline* timeline = nullptr);

 private:
  struct Launch {
    KernelFunction function = nullptr;
    bool flushes_denormals = false;
    std::vector<void*> buffers;
    size_t twin = 0;  ///< the first step with the same formulas, as in an earlier layer
    int64_t work_items = 0;
    int32_t fault = 0;
    bool is_skipped = false;
  };

  void resize(std::span<const int64_t> sizes);
  void make_room_in(Timeline& timeline) const;
  void work(int thread);
  Round round_of(int step, int64_t number) const;
  int64_t work_on(int step, int64_t round, int thread);
  void report_faults() const;

  const Phase& phase_;
  int threads_;

  bool sized_ = false;
  std::vector<int64_t> sizes_;
  /// Each thread has a copy, since a loop's round is one of the sizes and a late thread is in an earlier one.
  std::vector<std::vector<int64_t>> thread_sizes_;
  std::vector<int64_t> rounds_;         ///< by repeat
  std::vector<Launch> launches_;        ///< by step
  std::deque<WorkSharing<>> sharings_;  ///< by step
  int64_t first_ticket_ = 0;            ///< of this call
  int64_t tickets_ = 0;                 ///< that suffice for any step of it
  SlotLayout slots_;
  int64_t scratch_bytes_ = 0;  ///< of one thread; the threads' scratch comes first in `memory_`
  Pages own_workspace_;
  std::byte* memory_ = nullptr;
  Timeline* timeline_ = nullptr;
};

}  // namespace strop
