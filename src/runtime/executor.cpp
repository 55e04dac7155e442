#include "runtime/executor.h"

#include <map>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "runtime/float_mode.h"

namespace strop {
namespace {

const void* zero_region() {
  static const Pages* const zeros = new Pages(zero_region_bytes);
  return zeros->data();
}

}  // namespace

Executor::Executor(const Phase& phase, int threads) : phase_(phase), threads_(threads) {
  std::map<std::array<std::vector<Formula::Item>, 2>, size_t> firsts;
  for (const Step& step : phase.steps) {
    const size_t twin =
        firsts.try_emplace({step.work_items.items, step.scratch_bytes.items}, launches_.size()).first->second;
    launches_.push_back(
        {step.code->function(), step.flushes_denormals, std::vector<void*>(step.buffers.size()), twin});
    sharings_.emplace_back(threads);
  }
}

void Executor::resize(std::span<const int64_t> sizes) {
  if (sized_ && std::ranges::equal(sizes, sizes_)) return;
  sized_ = false;
  sizes_.assign(sizes.begin(), sizes.end());
  thread_sizes_.resize(threads_);
  for (std::vector<int64_t>& own : thread_sizes_) {
    own.reserve(sizes.size() + cache_line_bytes / sizeof(int64_t));  // so that no two share a line
    own.assign(sizes.begin(), sizes.end());
  }
  rounds_.clear();
  for (const Repeat& repeat : phase_.repeats) rounds_.push_back(repeat.count.evaluate(sizes));
  scratch_bytes_ = tickets_ = 0;
  for (size_t i = 0; i < launches_.size(); ++i) {
    Launch& launch = launches_[i];
    const int64_t work_items =
        launch.twin == i ? phase_.steps[i].work_items.evaluate(sizes) : launches_[launch.twin].work_items;
    if (launch.work_items != work_items) launch.work_items = work_items;  // as for the addresses in `run`
    tickets_ = std::max(tickets_, work_items);
    if (launch.twin == i && work_items > 0)
      scratch_bytes_ = std::max(scratch_bytes_, temporary_bytes(phase_.steps[i].scratch_bytes, sizes));
  }
  if (!rounds_.empty()) tickets_ *= std::max<int64_t>(std::ranges::max(rounds_), 1);
  lay_out_slots(phase_, sizes, scratch_bytes_ * threads_, slots_);
  sized_ = true;
}

void Executor::run(std::span<const int64_t> sizes, const Addresses& addresses, Team team,
                   Timeline* timeline) {
  resize(sizes);
  Pages& workspace = addresses.workspace != nullptr ? *addresses.workspace : own_workspace_;
  if (const int64_t before = workspace.size(); slots_.end > before) {
    workspace = Pages();  // first, so that the old and the new are never held together
    workspace = Pages(std::max(slots_.end, before + before / 2));  // sizes often creep up, a token a call
  }
  memory_ = workspace.data();
  bool parallel = false;
  for (size_t i = 0; i < launches_.size(); ++i) {
    Launch& launch = launches_[i];
    for (size_t b = 0; b < launch.buffers.size(); ++b) {
      // Most addresses never change, and leaving them unwritten leaves them in the other cores' caches.
      void* address = address_of(phase_.steps[i].buffers[b], addresses, slots_, memory_);
      if (launch.buffers[b] != address) launch.buffers[b] = address;
    }
    if (launch.fault != 0) launch.fault = 0;
    const bool is_skipped = phase_.steps[i].copies && launch.buffers.front() == launch.buffers.back();
    if (launch.is_skipped != is_skipped) launch.is_skipped = is_skipped;
    parallel = parallel || (launch.work_items > 1 && !is_skipped);
  }
  timeline_ = timeline;
  if (timeline != nullptr) make_room_in(*timeline);
  KernelMeter* const meter = KernelMeter::current();
  const double start = meter != nullptr ? now() : 0;
  const auto entry = [](void* self, int thread) { static_cast<Executor*>(self)->work(thread); };
  run_parallel(team, parallel ? threads_ : 1, entry, this);
  first_ticket_ += tickets_;
  if (meter != nullptr) meter->seconds += now() - start;
  report_faults();
}

/// Reserves every span, so that no thread allocates.
void Executor::make_room_in(Timeline& timeline) const {
  int64_t spans = length(launches_);
  for (size_t i = 0; i < rounds_.size(); ++i)
    spans += rounds_[i] * (phase_.repeats[i].end - phase_.repeats[i].first);
  timeline.sizes = sizes_;
  timeline.threads.assign(threads_, {});
  for (std::vector<Timeline::Span>& own : timeline.threads) own.reserve(spans);
}

/// One thread's way through all steps and rounds.
void Executor::work(int thread) {
  const bool timed = timeline_ != nullptr;
  std::vector<Timeline::Span> spans;  // here, since the threads' vectors share a cache line
  if (timed) spans = std::move(timeline_->threads[thread]);
  FloatMode mode;
  bool has_left = false;  // the others finish without it
  const auto work_through = [&](int first, int end, int64_t round) {
    for (int step = first; step < end; ++step) {
      has_left = has_left || (!timed && is_in_the_way(thread));
      if (has_left) return;
      if (launches_[step].is_skipped || (launches_[step].work_items == 0 && !timed)) continue;
      const double start = timed ? now() : 0;
      mode.flush_denormals(launches_[step].flushes_denormals);
      const int64_t work_items = work_on(step, round, thread);
      const double worked = timed ? now() : 0;
      spin_until([&, own = round_of(step, round)] { return sharings_[step].is_done(own); });
      has_left = launches_[step].fault != 0;
      if (timed) spans.push_back({step, work_items, start, worked, now()});
    }
  };
  int next = 0;
  for (size_t i = 0; i < rounds_.size(); ++i) {
    const Repeat& repeat = phase_.repeats[i];
    work_through(next, repeat.first, 0);
    next = repeat.end;
    for (int64_t round = 0; round < rounds_[i]; ++round) {
      thread_sizes_[thread][repeat.size] = round;
      work_through(repeat.first, repeat.end, round);
    }
  }
  work_through(next, length(launches_), 0);
  if (timed) timeline_->threads[thread] = std::move(spans);
}

Round Executor::round_of(int step, int64_t number) const {
  return {launches_[step].work_items, first_ticket_ + number * launches_[step].work_items};
}

/// A loop's rounds go back and forth, so that each starts on the weights that are still in the cache. Returns
/// how many work items this thread ran.
int64_t Executor::work_on(int step, int64_t round, int thread) {
  Launch& launch = launches_[step];
  std::byte* scratch = memory_ + thread * scratch_bytes_;
  const void* zeros = zero_region();
  return sharings_[step].work(round_of(step, round), thread, [&](int64_t first, int64_t count, int64_t i) {
    launch.function(launch.buffers.data(), thread_sizes_[thread].data(), scratch, zeros, &launch.fault,
                    first + (round % 2 == 0 ? i : count - 1 - i));
  });
}

void Executor::report_faults() const {
  for (size_t i = 0; i < launches_.size(); ++i) require_no_fault(launches_[i].fault, phase_.steps[i]);
}

}  // namespace strop
