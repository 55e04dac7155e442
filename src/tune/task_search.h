#pragma once

#include "tune/learned.h"
#include "tune/measurer.h"
#include "tune/pace.h"
#include "tune/strategies.h"

namespace strop {

/// The search for one task in one range of sizes. It starts from what the database has.
///
/// The incumbent is the schedule that compilation used before, and the champion is the fastest so far.
/// Each candidate is timed in turns with the champion, and its time is the champion's times their ratio. One
/// that looks faster is timed again, since the fastest of many noisy timings is mostly luck. A new champion
/// is also timed against the incumbent, or the luck of each would add up.
class TaskSearch {
 public:
  TaskSearch(const Fused& model, const Task& task, std::span<const int64_t> sizes, Measurer& measurer,
             LearnedModel& learned);

  /// Measures a batch of candidates, and none after `deadline`. Several devices may be at it at once. It
  /// learns from the champions of `all` the searches.
  void step(double deadline, const std::vector<TaskSearch*>& all);
  /// Whether another step must wait, for the time that all others are relative to.
  bool is_starting() const { return is_starting_; }
  bool is_finished() const;
  /// The seconds of a model's call that one more second of searching is likely to save.
  double promise() const;

  /// Times the fastest again, in turns with the incumbent.
  void hold_finals(double deadline);
  /// The fastest in its own layouts, and the untuned choice. The incumbent is not among them.
  std::vector<Schedule> finalists(int most) const;
  /// Times a schedule in other layouts with care, once. Returns whether it did so now.
  bool examine(const Schedule& schedule);

  /// In seconds, for each pair of layouts, with `own` first. Times that were never measured are inferred.
  std::vector<Offer> offers(const Schedule& own) const;

  /// Makes it the schedule that compilation uses.
  void decide(const Schedule& schedule);

  const Schedule& incumbent() const { return incumbent_; }
  const Schedule& champion() const { return champion_.schedule; }
  int64_t range() const { return summary_.range; }
  /// Whether it has any times, from this run or an earlier one.
  bool is_measured() const { return seconds_.contains(champion_.schedule); }
  TaskSummary summary() const;
  /// Counts one more model's kernels, which take `seconds` of a call together.
  void add_kernels(int count, double seconds);
  /// What they would take under the champion.
  double estimated_seconds() const;

 private:
  std::vector<Trial> trials_in(const LayoutPair& layouts) const;
  std::vector<Schedule> winners_like_it(std::vector<TaskSearch*> all) const;
  std::vector<Schedule> propose(int count, const std::vector<Schedule>& elsewhere);
  std::vector<Schedule> layouts_to_probe() const;
  Predict predictor(const std::vector<Trial>& trials);
  bool is_new(const Schedule& schedule) const {
    return !seen_.contains(schedule) && !pending_.contains(schedule);
  }
  bool is_at_a_limit() const;
  bool start();
  void try_out(const Candidate& candidate);
  void challenge(const Candidate& candidate);
  void retry_doubtful(double deadline);
  /// Whether it ran and was right. A win while the machine is disturbed counts as a tie, and is tried again.
  bool time(const Candidate& reference, const Candidate& candidate, Care care);
  void record(const Schedule& schedule, const Measurement& measurement);
  std::optional<double> measured_factor(const LayoutPair& layouts) const;
  double factor_of(const LayoutPair& layouts) const;

  Measurer& measurer_;
  LearnedModel& learned_;
  const Task& task_;
  KernelInstance instance_;
  Workload work_;
  TaskSummary summary_;
  std::vector<LayoutPair> pairs_;  // its own first: the usual one, or the one that the user asked for
  Space space_;
  std::vector<Schedule> ranked_;
  Rng rng_;

  Schedule incumbent_;
  Candidate anchor_;  // the incumbent's code
  Candidate champion_;
  std::vector<Candidate> doubtful_;  // those that won while the machine was disturbed
  Pace pace_;
  std::map<Schedule, double> seconds_;  // the latest time of each that has not failed
  std::set<Schedule> seen_;
  std::set<Schedule> pending_;  // in a step that is under way
  std::set<Schedule> examined_;
  std::set<std::string> codes_;  // digests, of all that was tried

  double model_seconds_ = 0;  // under the incumbent
  double speed_ = 1;          // the champion's time over the incumbent's
  double recent_gain_ = 0;
  double spent_ = 0;
  int64_t trials_at_last_gain_ = 0;
  int failed_starts_ = 0;
  bool is_starting_ = false;
  bool is_exhausted_ = false;
};

}  // namespace strop
