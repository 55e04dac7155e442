#include "worker/processor.h"

#include <atomic>
#include <cstring>
#include <functional>

#include "base/clock.h"
#include "base/numbers.h"
#include "runtime/memory.h"

namespace strop::worker {
namespace {

/// Of the loop that measures the peak: a few milliseconds.
constexpr int steps = 2'000'000;

// The loops are in assembly, so that the sums stay in registers whatever the compiler's settings.
#ifdef __aarch64__

constexpr int chains = 16;  // enough independent sums to fill four pipes
constexpr int fewest_lanes = 4;

void multiply_add(int /*lanes*/) {
  int64_t remaining = steps;
  asm volatile(
      ".irp n, 0, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31; movi v\\n\\().4s, 0; "
      ".endr\n"
      "1: .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"
      "fmla v\\n\\().4s, v0.4s, v0.4s; .endr\n"
      "subs %0, %0, 1; b.ne 1b"
      : "+r"(remaining)
      :
      : "cc", "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28",
        "v29", "v30", "v31");
}

void flush(std::byte& line) { asm volatile("dc civac, %0" : : "r"(&line) : "memory"); }
void wait_for_flushes() { asm volatile("dsb ish" : : : "memory"); }

#else

constexpr int chains = 12;  // enough independent sums to fill both pipes
constexpr int fewest_lanes = 8;

void multiply_add(int lanes) {
  const bool wide = lanes == 16;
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

void flush(std::byte& line) {
  static const bool may_overlap = __builtin_cpu_supports("clflushopt");
  if (may_overlap) {
    asm volatile("clflushopt %0" : "+m"(line));
  } else {
    __builtin_ia32_clflush(&line);
  }
}

void wait_for_flushes() { __builtin_ia32_mfence(); }

#endif

using Line = int32_t __attribute__((vector_size(cache_line_bytes)));

/// Reads all lines, or copies the first half to the second. Four streams at once keep more misses in flight
/// than one does, so the count of lines is a multiple of 4.
[[gnu::always_inline]] inline void stream(std::span<Line> lines, bool copies) {
  const size_t quarter = lines.size() / 4;
  Line* const parts[] = {lines.data(), &lines[quarter], &lines[2 * quarter], &lines[3 * quarter]};  // NOLINT
  Line even{};
  Line odd{};
  if (copies) {
    for (size_t i = 0; i < quarter; ++i) {
      parts[2][i] = ~parts[0][i];  // or it would become a call of memmove
      parts[3][i] = ~parts[1][i];
    }
  } else {
    for (size_t i = 0; i < quarter; ++i) {
      even |= parts[0][i] | parts[1][i];
      odd |= parts[2][i] | parts[3][i];
    }
  }
  lines[0] = even | odd;
}

void stream_by_4(std::span<Line> lines, bool copies) { stream(lines, copies); }

#ifdef __aarch64__
auto stream_by(int /*lanes*/) { return stream_by_4; }
#else
[[gnu::target("avx512f")]] void stream_by_16(std::span<Line> lines, bool copies) { stream(lines, copies); }
[[gnu::target("avx2")]] void stream_by_8(std::span<Line> lines, bool copies) { stream(lines, copies); }
auto stream_by(int lanes) { return lanes >= 16 ? stream_by_16 : (lanes >= 8 ? stream_by_8 : stream_by_4); }
#endif

/// The pool goes on without a thread that is late, so this waits for them, but not for ever.
void on_each_thread(int threads, Team team, const std::function<void(int thread)>& work) {
  constexpr double patience = 0.005;
  std::atomic<int> arrived = 0;
  auto member = [&](int thread) {
    ++arrived;
    const Stopwatch waiting;
    spin_until([&] { return arrived == threads || waiting.elapsed() > patience; });
    work(thread);
  };
  run_parallel(
      team, threads, [](void* state, int thread) { (*static_cast<decltype(member)*>(state))(thread); },
      &member);
}

template <class Byte, class Visit>
void for_each_own_line(std::span<Byte> bytes, int thread, int threads, Visit visit) {
  const int64_t lines = ceil_div(std::ssize(bytes), cache_line_bytes);
  for (int64_t line = lines * thread / threads; line < lines * (thread + 1) / threads; ++line)
    visit(bytes[line * cache_line_bytes]);
}

}  // namespace

double peak_flops(int lanes, int threads, Team team) {
  if (lanes < fewest_lanes) return 0;
  std::vector<double> rates(threads);
  on_each_thread(threads, team, [&](int thread) {
    const Stopwatch watch;
    multiply_add(lanes);
    rates[thread] = 2.0 * lanes * chains * steps / watch.elapsed();
  });
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

double peak_bandwidth(int64_t bytes, int lanes, int threads, Team team) {
  constexpr int attempts = 4;
  constexpr int64_t bytes_per_attempt = 128 << 20;
  const auto pass = stream_by(lanes);
  // An odd count in each stream keeps them out of each other's cache sets.
  const int64_t own_lines = 4 * (bytes / threads / cache_line_bytes / 4 / 64 * 64 + 17);
  const int64_t all_bytes = own_lines * cache_line_bytes * threads;
  const int64_t passes = ceil_div(bytes_per_attempt, all_bytes);
  const Pages pages(all_bytes);
  const auto own = [&](int thread) {
    return std::span(reinterpret_cast<Line*>(pages.data()) + thread * own_lines, own_lines);
  };
  std::memset(pages.data(), 1, all_bytes);  // pages that were never written are all one page
  double best = 0;
  for (int attempt = 0; attempt < 2 * attempts; ++attempt) {
    const bool copies = attempt >= attempts;
    std::atomic<int64_t> moved = 0;
    const Stopwatch watch;
    on_each_thread(threads, team, [&](int thread) {
      for (int64_t i = 0; i < passes; ++i) pass(own(thread), copies);
      moved += passes * own_lines * cache_line_bytes;
    });
    best = std::max(best, static_cast<double>(moved) / watch.elapsed());
  }
  return best;
}

void set_up_caches(const CacheSetup& setup, int threads) {
  on_each_thread(threads, Team::own, [&](int thread) {
    for (const std::span<std::byte> bytes : setup.flushed) for_each_own_line(bytes, thread, threads, flush);
    wait_for_flushes();
    for_each_own_line(setup.eviction_buffer, 0, 1, [](const std::byte& line) {
      asm volatile("" : : "r"(line));
    });
    for (const std::span<std::byte> bytes : setup.rewritten)
      for_each_own_line(bytes, thread, threads, [](std::byte& line) {
        volatile std::byte& same = line;
        same = std::byte{same};
      });
  });
}

}  // namespace strop::worker
