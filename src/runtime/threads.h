#pragma once

#include <sched.h>

#include <functional>
#include <string>

namespace strop {

/// Whose threads a parallel region uses. Inside PyTorch it should be its OpenMP team, since two pools
/// that spin on the same cores slow each other many times over.
enum class Team : unsigned char { own, openmp };

/// Calls `work(state, i)` on up to `threads` threads, with distinct i below `threads` and 0 on the caller's.
/// Any of the others may not take part (they are busy with another caller, or wake too late), so each call
/// of `work` must be able to finish the whole job alone.
void run_parallel(Team team, int threads, void (*work)(void* state, int thread), void* state);

/// While one lives, its thread's parallel regions run on a host program's pool in place of strop's own.
class HostThreads {
 public:
  /// Calls `job` that many times, on any threads, and returns once all calls have.
  using Spread = std::function<void(int count, const std::function<void()>& job)>;

  explicit HostThreads(Spread spread);
  HostThreads(const HostThreads&) = delete;
  HostThreads& operator=(const HostThreads&) = delete;
  ~HostThreads();

 private:
  Spread spread_;
  const Spread* outer_;
};

/// Whether so many callers are at work that this helper would take a core from one of them.
bool is_in_the_way(int thread);

/// Makes Team::openmp mean the OpenMP runtime of a library that is loaded already. Returns whether it has
/// one; until then, in a forked child, and for any other number of threads than its own, Team::openmp means
/// strop's own pool.
bool borrow_openmp(const std::string& library);

/// Spins until `done()`, and gives up the core if that takes long: its holder may be waiting for it.
template <class Done>
void spin_until(Done done) {
  constexpr int spins_before_yield = 2000;  // some tens of microseconds
  for (int spins = 0; !done();) {
    if (spins < spins_before_yield) {
      ++spins;
#ifdef __aarch64__
      asm volatile("isb");  // `yield` takes no time on most cores
#else
      __builtin_ia32_pause();
#endif
    } else {
      sched_yield();
    }
  }
}

}  // namespace strop
