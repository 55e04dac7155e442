#pragma once

#include <map>

#include "schedule/space.h"
#include "tune/record.h"
#include "tune/xgboost.h"

namespace strop {

/// What the learned model sees of a schedule. The first is the logarithm of the analytic model's cycles.
Features features_of(const Workload& work, const Schedule& schedule, const Setting& setting);

/// Learns from the measurements of all kernels how much slower than its kernel's best a schedule is.
class LearnedModel {
 public:
  /// It never has a prediction if the path of XGBoost's `library` is empty.
  explicit LearnedModel(std::string library) : library_(std::move(library)) {}

  /// Other records than timed ones with today's features are ignored.
  void observe(const Record& record);

  /// Trains again if the measurements have grown enough, and returns whether it can predict.
  bool is_ready();

  /// The logarithms of the slowdowns. `least_analytic` is the first feature of the kernel's best-ranked
  /// schedule.
  std::vector<float> predict(std::vector<Features> rows, float least_analytic) const;

 private:
  struct Sample {
    Features features;
    double seconds = 0;
  };

  void train();

  std::string library_;
  /// By kernel and range, and then by schedule.
  std::map<std::pair<std::string, int64_t>, std::map<std::string, Sample>> samples_;
  int64_t observed_ = 0;
  int64_t trained_at_ = 0;
  std::optional<Trees> trees_;
};

/// Spearman's correlation of predicted and measured times, for one kernel.
struct RankCorrelation {
  std::string task;
  int schedules = 0;
  double analytic = 0;
  double learned = 0;
};

/// For each kernel that has enough measurements, by a model that saw none of a kernel of its shape.
std::vector<RankCorrelation> correlations_on_unseen_shapes(const std::vector<Record>& records,
                                                           const std::string& library);

}  // namespace strop
