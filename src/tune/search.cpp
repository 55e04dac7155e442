#include "tune/search.h"

#include <chrono>

#include "tune/comparison.h"
#include "tune/proposals.h"

namespace strop {
namespace {

constexpr double least_share = 0.004;  // of the model's time, for a task to be worth tuning
constexpr double least_gain = 0.015;   // less cannot be told from noise within one round

// Among hundreds of candidates some always look fast. On a busy machine, where equal kernels differ by 15%
// in one turn, these let through about one in a hundred of those that are no better.
constexpr int screening_turns = 3;
constexpr int confirming_turns = 11;
constexpr double turns_that_may_lose = 0.2;

constexpr double closing_share = 0.06;  // of the budget, for the last comparison

using Schedules = std::vector<Schedule>;

class Tuner {
 public:
  Tuner(std::vector<Task>& tasks, Bench& bench, Database& database, const Search& search)
      : tasks_(tasks), bench_(bench), database_(database), search_(search), proposals_(tasks.size()) {
    for (const Task& task : tasks) std::ranges::copy(task.groups, std::back_inserter(all_groups_));
  }

  TuningProgress run() {
    const Schedules first = winners();
    const std::shared_ptr<Program> original = best_ = search_.build(first);
    bench_.set_reference(*original);
    const Comparison start = compare(*original, *original, screening_turns);
    for (const Task& task : tasks_) seconds_.push_back(start.before(task.groups));
    progress_.before = progress_.after = start.before(all_groups_);

    for (double shortest = 0; elapsed() + shortest < deadline_;) {
      const double round_start = elapsed();
      if (!round()) break;
      shortest = shortest > 0 ? std::min(shortest, elapsed() - round_start) : elapsed() - round_start;
      report();
    }

    if (best_ != original) {
      deadline_ = std::max(search_.seconds, elapsed() + closing_share * search_.seconds / 2);
      const Comparison last = compare(*original, *best_, 4 * confirming_turns);
      const double saving = last.median_saving(all_groups_);
      progress_.before = last.before(all_groups_);
      progress_.after = progress_.before - std::max(saving, 0.0);
      for (size_t i = 0; i < tasks_.size(); ++i) {
        const std::vector<int>& groups = tasks_[i].groups;
        seconds_[i] = last.before(groups) - (saving > 0 ? last.median_saving(groups) : 0);
        if (saving <= 0) tasks_[i].schedule = first[i];
      }
    }
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (tasks_[i].tuned) store(i);
    }
    progress_.done = true;
    report();
    return progress_;
  }

 private:
  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  Schedules winners() const { return schedules_of(tasks_); }
  void store(size_t task) { database_.store(tasks_[task], seconds_[task] / length(tasks_[task].groups)); }

  void report() {
    progress_.elapsed = elapsed();
    if (search_.report) search_.report(progress_);
  }

  /// At least one turn, and fewer than `turns` if time runs out.
  Comparison compare(Program& before, Program& after, int turns) {
    Comparison result;
    while (result.turns.empty() || (length(result.turns) < turns && elapsed() < deadline_)) {
      result.turns.push_back(
          {bench_.time_groups(before, length(all_groups_)), bench_.time_groups(after, length(all_groups_))});
    }
    return result;
  }

  Schedules propose() {
    Schedules candidates = winners();
    const double total = std::accumulate(seconds_.begin(), seconds_.end(), 0.0);
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const std::optional<Schedule> next =
          seconds_[i] > least_share * total ? proposals_[i].next(tasks_[i]) : std::nullopt;
      if (!next) continue;
      candidates[i] = *next;
      tasks_[i].tuned = true;
      ++progress_.candidates;
    }
    return candidates;
  }

  /// Puts the winner back for each task that `passes` does not accept; returns whether any candidate is left.
  bool keep_if(Schedules& candidates, const std::function<bool(size_t task)>& passes) const {
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (candidates[i] != tasks_[i].schedule && !passes(i)) candidates[i] = tasks_[i].schedule;
    }
    return candidates != winners();
  }

  bool is_right_alone(size_t task, const Schedule& candidate) {
    if (elapsed() > deadline_) return false;
    Schedules alone = winners();
    alone[task] = candidate;
    const bool right = bench_.gives_reference(*search_.build(alone));
    progress_.rejected += right ? 0 : 1;
    return right;
  }

  /// A kernel can gain by leaving its result where the next one finds it more slowly, so that loss counts
  /// too.
  bool is_confirmed(const Task& task, const Comparison& times) const {
    std::vector<int> next_groups;
    for (const int group : task.groups) {
      if (group + 1 < length(all_groups_) && !contains(task.groups, group + 1))
        next_groups.push_back(group + 1);
    }
    const double net = times.median_saving(task.groups) + std::min(times.median_saving(next_groups), 0.0);
    return length(times.turns) == confirming_turns && net > least_gain * times.before(task.groups) &&
           times.saving(task.groups, turns_that_may_lose) > 0;
  }

  /// False when there is nothing left to try.
  bool round() {
    Schedules candidates = propose();
    if (candidates == winners()) return false;
    std::unique_ptr<Program> trial = search_.build(candidates);
    if (!bench_.gives_reference(*trial)) {
      if (!keep_if(candidates, [&](size_t i) { return is_right_alone(i, candidates[i]); })) return true;
      trial = search_.build(candidates);
    }

    const Comparison glance = compare(*best_, *trial, screening_turns);
    const auto is_promising = [&](size_t i) {
      return glance.median_saving(tasks_[i].groups) > 2 * least_gain * glance.before(tasks_[i].groups);
    };
    if (!keep_if(candidates, is_promising) || elapsed() > deadline_) return true;

    // From here they run among the winners only, as they would in use.
    trial.reset();
    const Comparison times = compare(*best_, *search_.build(candidates), confirming_turns);
    if (!keep_if(candidates, [&](size_t i) { return is_confirmed(tasks_[i], times); })) return true;
    trial = search_.build(candidates);
    if (bench_.gives_reference(*trial)) adopt(candidates, times, std::move(trial));
    return true;
  }

  void adopt(const Schedules& schedules, const Comparison& times, std::unique_ptr<Program> program) {
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (schedules[i] == tasks_[i].schedule) continue;
      const double saved =
          seconds_[i] * times.median_saving(tasks_[i].groups) / times.before(tasks_[i].groups);
      tasks_[i].schedule = schedules[i];
      seconds_[i] -= saved;
      progress_.after -= saved;
      store(i);
    }
    best_ = std::move(program);
  }

  std::vector<Task>& tasks_;
  Bench& bench_;
  Database& database_;
  const Search& search_;
  std::vector<Proposals> proposals_;
  std::vector<int> all_groups_;
  std::vector<double> seconds_;  // of each task's groups together, under its winner
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double deadline_ = (1 - closing_share) * search_.seconds;
  std::shared_ptr<Program> best_;
  TuningProgress progress_;
};

}  // namespace

TuningProgress tune(std::vector<Task>& tasks, Bench& bench, Database& database, const Search& search) {
  return Tuner(tasks, bench, database, search).run();
}

}  // namespace strop
