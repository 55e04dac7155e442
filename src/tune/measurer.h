#pragma once

#include "base/clock.h"
#include "codegen/code_cache.h"
#include "remote/runner.h"
#include "tune/database.h"
#include "tune/tuning.h"

namespace strop {

/// A group at the sizes that it is timed at.
struct KernelInstance {
  std::string key;
  Group group;
  std::vector<int64_t> sizes;
  Setting setting;
};

/// A schedule with its code.
struct Candidate {
  Schedule schedule;
  worker::Variant variant{};  ///< its name is a digest of its code
  std::string error{};        ///< if it did not compile
};

struct Measurement {
  Outcome outcome = Outcome::timed;
  std::string message{};
  double seconds = 0;
  double ratio = 0;  ///< to the reference in the same turns, so that the machine's changes of speed cancel
};

/// A `final` timing takes more turns, and never stops early.
enum class Care : uint8_t { screening, final };

/// By how much two right schedules of the group may differ.
double tolerance_of(const Group& group);

/// What all parts of one tuning run work with. On one machine, compiling and timing take turns.
class Measurer {
 public:
  /// Without a runner it measures on this machine.
  Measurer(Tuning tuning, Database& database, Report report, std::shared_ptr<Runner> runner = nullptr);

  /// Runs `search` once for each device. One runs at a time, and makes way for the others only while it
  /// builds, measures or pauses. So nothing needs a lock of its own, but anything may have changed after
  /// those.
  void on_each_device(const std::function<void()>& search);
  void pause(double seconds);

  /// On all cores, or on the runner's machines.
  std::vector<Candidate> build(const KernelInstance& instance, const std::vector<Schedule>& schedules);
  /// Nothing if the budget ended first.
  std::optional<Measurement> measure(const KernelInstance& instance, const Candidate& reference,
                                     const Candidate& candidate, Care care);

  double elapsed() const { return watch_.elapsed(); }
  /// Counts the time since the last such call for one activity.
  void spent_on(const std::string& activity);
  /// Throws if tuning is to stop. Otherwise it reports the progress, unless that has just been done.
  void poll();
  void report();

  const Tuning tuning;
  Database& database;
  CodeCache cache;
  TuningProgress progress;
  std::function<void()> refresh;         ///< brings `progress` up to date
  const std::shared_ptr<Runner> remote;  ///< null on this machine

 private:
  class Away;

  worker::Job job_for(const KernelInstance& instance, Care care) const;
  void compile_remotely(const std::vector<std::string>& texts);
  std::optional<Measurement> measure_on(Connection& worker, const worker::Job& job, double& peak);

  std::shared_ptr<Runner> runner_;
  std::mutex turn_;
  bool is_shared_ = false;  // among threads
  std::atomic<bool> is_stopping_ = false;
  Report report_;
  Stopwatch watch_;
  double accounted_ = 0;
  double reported_ = 0;
};

}  // namespace strop
