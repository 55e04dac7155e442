#include "tune/search.h"

#include <chrono>

#include "base/error.h"
#include "tune/proposals.h"

namespace strop {
namespace {

constexpr double least_share = 0.004;  // of the model's time, for a task to be worth tuning
constexpr double least_gain = 0.01;
constexpr double seconds_per_comparison = 0.25;
constexpr int final_comparison_length = 4;  // in ordinary comparisons

using Schedules = std::vector<Schedule>;

class Tuner {
 public:
  Tuner(std::vector<Task>& tasks, Bench& bench, Database& database, const Search& search)
      : tasks_(tasks), bench_(bench), database_(database), search_(search), proposals_(tasks.size()) {
    for (const Task& task : tasks) group_count_ += task.groups.size();
  }

  TuningProgress run() {
    const Schedules first = winners();
    const std::unique_ptr<Program> original = search_.build(first);
    bench_.set_reference(*original);
    times_ = bench_.compare(*original, *original, group_count_, 2).first;
    progress_.before = progress_.after = times_.total;
    turns_ = static_cast<int>(std::clamp(seconds_per_comparison / (6 * times_.total + 1e-9), 2.0, 50.0));
    const double closing = std::min(final_comparison_length * 6 * turns_ * times_.total, search_.seconds / 5);

    for (double longest_round = 0; elapsed() + longest_round + closing < search_.seconds;) {
      const double start = elapsed();
      if (!round(best_ ? *best_ : *original)) break;
      longest_round = std::max(0.8 * longest_round, elapsed() - start);
      report();
    }

    if (best_) {
      const int turns = std::max(2, static_cast<int>(closing / (6 * times_.total + 1e-9)));
      const auto [before, after] = bench_.compare(*original, *best_, group_count_, turns);
      progress_.before = before.total;
      progress_.after = std::min(before.total, after.total);
      times_ = after.total < before.total ? after : before;
      for (size_t i = 0; i < tasks_.size() && after.total >= before.total; ++i) tasks_[i].schedule = first[i];
    }
    for (Task& task : tasks_) {
      if (task.tuned) store(task, times_);
    }
    progress_.done = true;
    report();
    return progress_;
  }

 private:
  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  void report() {
    progress_.elapsed = elapsed();
    if (search_.report) search_.report(progress_);
  }

  Schedules winners() const { return schedules_of(tasks_); }

  static double time_of(const Task& task, const Bench::Times& times) {
    double seconds = 0;
    for (const int group : task.groups) seconds += times.groups[group];
    return seconds;
  }

  void store(const Task& task, const Bench::Times& times) {
    database_.store(task, time_of(task, times) / length(task.groups));
  }

  /// Takes out the candidates that change the model's results, by trying each alone.
  void reject_wrong(Schedules& candidates) {
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (candidates[i] == tasks_[i].schedule) continue;
      Schedules alone = winners();
      alone[i] = candidates[i];
      if (elapsed() < search_.seconds) {
        if (bench_.gives_reference(*search_.build(alone))) continue;
        ++progress_.rejected;
      }
      candidates[i] = tasks_[i].schedule;
    }
  }

  /// Keeps only the candidates that are faster than the winners; returns whether there are any.
  bool keep_faster(Schedules& candidates, Program& best, Program& trial) {
    const auto [old_times, new_times] = bench_.compare(best, trial, group_count_, turns_);
    times_ = old_times;
    trial_times_ = new_times;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (time_of(tasks_[i], new_times) >= (1 - least_gain) * time_of(tasks_[i], old_times))
        candidates[i] = tasks_[i].schedule;
    }
    return candidates != winners();
  }

  /// False when there is nothing left to try.
  bool round(Program& best) {
    Schedules candidates = winners();
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (time_of(tasks_[i], times_) <= least_share * times_.total) continue;
      candidates[i] = proposals_[i].next(tasks_[i]).value_or(candidates[i]);
      if (candidates[i] == tasks_[i].schedule) continue;
      tasks_[i].tuned = true;
      ++progress_.candidates;
    }
    if (candidates == winners()) return false;

    std::unique_ptr<Program> trial = search_.build(candidates);
    if (!bench_.gives_reference(*trial)) {
      reject_wrong(candidates);
      trial = search_.build(candidates);
    }
    if (!keep_faster(candidates, best, *trial)) return true;
    // The second time they run among the winners only, as they would from now on.
    trial = search_.build(candidates);
    const Schedules promising = candidates;
    if (!keep_faster(candidates, best, *trial)) return true;
    if (candidates != promising) trial = search_.build(candidates);
    if (bench_.gives_reference(*trial)) adopt(candidates, std::move(trial));
    return true;
  }

  void adopt(const Schedules& schedules, std::unique_ptr<Program> program) {
    double saved = 0;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (schedules[i] == tasks_[i].schedule) continue;
      tasks_[i].schedule = schedules[i];
      saved += time_of(tasks_[i], times_) - time_of(tasks_[i], trial_times_);
      store(tasks_[i], trial_times_);
    }
    progress_.after *= 1 - saved / times_.total;
    best_ = std::move(program);
  }

  std::vector<Task>& tasks_;
  Bench& bench_;
  Database& database_;
  const Search& search_;
  std::vector<Proposals> proposals_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  size_t group_count_ = 0;
  int turns_ = 0;
  std::unique_ptr<Program> best_;  // null until something beats the original
  Bench::Times times_;             // of the best
  Bench::Times trial_times_;
  TuningProgress progress_;
};

}  // namespace

TuningProgress tune(std::vector<Task>& tasks, Bench& bench, Database& database, const Search& search) {
  return Tuner(tasks, bench, database, search).run();
}

}  // namespace strop
