#include "worker/processor.h"

#include <atomic>
#include <functional>

#include "base/clock.h"
#include "base/numbers.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace strop::worker {
namespace {

constexpr int chains = 12;  // enough independent sums to fill both pipes
constexpr int steps = 2'000'000;

/// In assembly, so that the sums stay in registers whatever the compiler's settings.
void multiply_add(bool wide) {
  int remaining = steps;
  asm volatile(
      "vzeroall\n"
      "test %1, %1; jz 2f\n"
      "1: .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11; vfmadd231ps %%zmm15, %%zmm15, %%zmm\\n; .endr\n"
      "dec %0; jnz 1b; jmp 3f\n"
      "2: .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11; vfmadd231ps %%ymm15, %%ymm15, %%ymm\\n; .endr\n"
      "dec %0; jnz 2b\n"
      "3: vzeroupper"
      : "+r"(remaining)
      : "r"(wide)
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

/// The pool goes on without a thread that is late, so this waits for them, but not for ever.
void on_each_thread(int threads, const std::function<void(int thread)>& work) {
  constexpr double patience = 0.005;
  std::atomic<int> arrived = 0;
  auto member = [&](int thread) {
    ++arrived;
    const Stopwatch waiting;
    spin_until([&] { return arrived == threads || waiting.elapsed() > patience; });
    work(thread);
  };
  run_parallel(
      Team::own, threads, [](void* state, int thread) { (*static_cast<decltype(member)*>(state))(thread); },
      &member);
}

template <class Byte, class Visit>
void for_each_own_line(std::span<Byte> bytes, int thread, int threads, Visit visit) {
  const int64_t lines = ceil_div(std::ssize(bytes), cache_line_bytes);
  for (int64_t line = lines * thread / threads; line < lines * (thread + 1) / threads; ++line)
    visit(bytes[line * cache_line_bytes]);
}

void flush(std::byte& line) {
  static const bool may_overlap = __builtin_cpu_supports("clflushopt");
  if (may_overlap) {
    asm volatile("clflushopt %0" : "+m"(line));
  } else {
    _mm_clflush(&line);
  }
}

}  // namespace

double peak_flops(int lanes, int threads) {
  if (lanes < 8) return 0;
  std::vector<double> rates(threads);
  on_each_thread(threads, [&](int thread) {
    const Stopwatch watch;
    multiply_add(lanes == 16);
    rates[thread] = 2.0 * lanes * chains * steps / watch.elapsed();
  });
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

void stage(const Staging& staging, int threads) {
  on_each_thread(threads, [&](int thread) {
    for (const std::span<std::byte> bytes : staging.flushed) for_each_own_line(bytes, thread, threads, flush);
    _mm_mfence();
    for_each_own_line(staging.ballast, 0, 1, [](const std::byte& line) { asm volatile("" : : "r"(line)); });
    for (const std::span<std::byte> bytes : staging.rewritten)
      for_each_own_line(bytes, thread, threads, [](std::byte& line) {
        asm volatile("orb $0, %0" : "+m"(line) : : "cc");
      });
  });
}

}  // namespace strop::worker
