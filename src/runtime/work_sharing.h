#pragma once

#include <atomic>
#include <bit>
#include <vector>

#include "base/numbers.h"
#include "runtime/memory.h"

namespace strop {

/// One run of a kernel. It has a ticket for each work item, and a later run has later ones, so no counter
/// ever has to be cleared.
struct Round {
  int64_t work_items = 0;
  int64_t first_ticket = 0;

  int64_t end_ticket() const { return first_ticket + work_items; }
};

/// How threads share out one kernel's work items, and learn that all are done.
///
/// Each thread owns a run of consecutive items, so that a band of data stays on one core from kernel to
/// kernel. The threads are the leaves of a tree. One whose items are gone steals from its nearest neighbours
/// first, and passes over a subtree that is marked as drained. Finished items are added up along the same
/// tree (a combining tree barrier). So T threads touch O(T log T) counters in all, and four threads at most
/// contend for one. The barrier counts items, not threads: one that is late or absent holds nobody up.
///
/// `Atomic` is a parameter so that a test can count and interleave the accesses.
template <class Atomic = std::atomic<int64_t>>
class WorkSharing {
 public:
  explicit WorkSharing(int threads) : threads_(threads), claimed_(threads) {
    do {
      levels_.emplace_back(ceil_div(threads, span_of(height() + 1)));
    } while (levels_.back().size() > 1);
  }

  /// Calls `run(first, count, i)` for item i of the `count` that a thread owns from `first` on, until none is
  /// left to claim. A thread that owns none takes none, and thread 0 always owns some. Returns how many it
  /// ran.
  template <class Run>
  int64_t work(const Round& round, int thread, Run run) {
    return items_under(round, 0, thread) == 0 ? 0 : drain(round, height(), thread, run);
  }

  /// Once it is, the results of all items can be read.
  bool is_done(const Round& round) const {
    return round.work_items == 0 || done_.value.load(std::memory_order_acquire) >= round.end_ticket();
  }

 private:
  static constexpr int fan_out = 4;

  struct alignas(cache_line_bytes) Counter {
    Atomic value{0};
  };
  struct Subtree {
    Counter finished;  ///< items, in this round
    Counter drained;   ///< the end ticket of a round in which all its items were claimed
  };

  int height() const { return length(levels_); }
  /// The threads under a node of this level. The leaves have level 0.
  static int span_of(int level) { return 1 << (level * std::countr_zero(unsigned{fan_out})); }
  Subtree& above(int level, int thread) { return levels_[level - 1][thread / span_of(level)]; }

  int64_t first_item(const Round& round, int thread) const {
    return ceil_div(round.work_items * std::min(thread, threads_), threads_);
  }

  int64_t items_under(const Round& round, int level, int thread) const {
    const int first = thread - thread % span_of(level);
    return first_item(round, first + span_of(level)) - first_item(round, first);
  }

  /// Of the subtree that has `thread`. Threads from its siblings enter it at different leaves.
  template <class Run>
  int64_t drain(const Round& round, int level, int thread, Run& run) {
    if (level == 0) return run_items(round, thread, run);
    const int first = thread - thread % span_of(level);
    int64_t done = 0;
    for (int turn = 0; turn < fan_out; ++turn) {
      const int mirror = first + (thread + turn * span_of(level - 1)) % span_of(level);
      if (items_under(round, level - 1, mirror) == 0) continue;
      if (turn > 0 && is_done(round)) return done;
      const bool is_drained =
          turn > 0 && level > 1 &&
          above(level - 1, mirror).drained.value.load(std::memory_order_relaxed) >= round.end_ticket();
      if (!is_drained) done += drain(round, level - 1, std::min(mirror, threads_ - 1), run);
    }
    if (level < height())
      above(level, thread).drained.value.store(round.end_ticket(), std::memory_order_relaxed);
    return done;
  }

  template <class Run>
  int64_t run_items(const Round& round, int owner, Run& run) {
    const int64_t count = items_under(round, 0, owner);
    Atomic& claimed = claimed_[owner].value;
    int64_t done = 0;
    for (int64_t seen = claimed.load(std::memory_order_relaxed); seen < round.first_ticket + count;) {
      const int64_t ticket = std::max(seen, round.first_ticket);
      if (!claimed.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) continue;
      run(first_item(round, owner), count, ticket - round.first_ticket);
      seen = ticket + 1;
      ++done;
    }
    if (done > 0) finish(round, owner, done);
    return done;
  }

  /// Whoever completes a subtree reports it to the level above.
  void finish(const Round& round, int owner, int64_t count) {
    for (int level = 1; level <= height(); ++level) {
      const int64_t all = items_under(round, level, owner);
      if (count == all) continue;
      Atomic& finished = above(level, owner).finished.value;
      if (finished.fetch_add(count, std::memory_order_acq_rel) + count < all) return;
      finished.store(0, std::memory_order_relaxed);
      count = all;
    }
    done_.value.store(round.end_ticket(), std::memory_order_release);
  }

  int threads_;
  std::vector<Counter> claimed_;              ///< by owner: the ticket after its last claimed item
  std::vector<std::vector<Subtree>> levels_;  ///< from level 1 up to the root
  Counter done_;                              ///< the end ticket of the last round that was finished
};

}  // namespace strop
