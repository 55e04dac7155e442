#pragma once

#include <cmath>

#include "plan/graph_tuner.h"

namespace strop {

constexpr int64_t no_limit = INT64_MAX;

/// How to tune. docs/tuning.md explains each.
struct Tuning {
  double seconds = HUGE_VAL;
  int64_t num_trials = no_limit;
  int64_t max_trials_per_task = no_limit;
  int64_t early_stopping = no_limit;
  std::string strategy = "evolutionary";
  uint64_t seed = 0;
  int number = 1;
  int repeat = 0;  ///< 0 for a few, and fewer for a candidate that is hopeless
  double min_repeat_ms = 0;
  bool cpu_flush = false;
  double cooldown_ms = 0;
  double timeout = 10;
  Solver graph_tuner = Solver::automatic;
  int layout = usual_layout;  ///< any other is the only one to be used
  std::string xgboost{};      ///< the path of its library, if it is installed
};

/// Times are of one call. The estimates leave out what lies between kernels.
struct LayoutReport {
  Solver solver = Solver::off;
  bool optimal = false;
  double solving_seconds = 0;
  int changed = 0;  ///< kernels that it gives other layouts than the usual
  int conversions = 0;
  double estimated_saving = 0;
  std::optional<double> measured_saving{};
  bool adopted = false;
};

struct TuningProgress {
  std::string phase;  ///< "searching", "confirming" or "done"
  double elapsed = 0;
  double left = 0;
  int64_t trials = 0;
  int64_t twins = 0;                          ///< candidates that had the code of an earlier one
  std::map<std::string, int64_t> failures{};  ///< by class
  double before = 0;                          ///< seconds for one call
  double after = 0;                           ///< an estimate until it is done
  double noise = 0;                           ///< once it is done, a smaller gain cannot be told from none
  double peak = 0;                            ///< FLOP/s
  bool learned = false;                       ///< XGBoost guided the search
  std::map<std::string, double> spent{};      ///< seconds, by activity
  std::vector<TaskSummary> tasks{};
  std::vector<LayoutReport> layouts{};  ///< by graph
};

/// What it throws ends tuning. The best so far is stored already.
using Report = std::function<void(const TuningProgress&)>;

}  // namespace strop
