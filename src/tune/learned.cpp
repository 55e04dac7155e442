#include "tune/learned.h"

#include <cmath>

#include "base/error.h"
#include "schedule/cost.h"

namespace strop {
namespace {

constexpr int64_t fewest_samples = 32;
constexpr double growth_between_trainings = 0.12;
constexpr double worst_slowdown = 3;  // how much worse than this a schedule is makes no difference

size_t feature_count() {
  static const size_t count = features_of({}, {}, {}).size();
  return count;
}

bool is_sample(const Record& record) {
  return record.outcome == Outcome::timed && record.features.size() == feature_count();
}

/// The tile and the blocks of any algorithm, in the terms of a GEMM's.
GemmBlocking blocking_like(const Schedule& schedule) {
  if (const auto* tile = schedule.find<GpuTile>()) {
    return {.tile_rows = tile->thread_rows,
            .tile_vectors = tile->thread_vectors,
            .row_block = tile->thread_rows * tile->threads_down,
            .panel_block = tile->threads_across,
            .depth_block = tile->depth_block};
  }
  GemmBlocking blocking = with_factors_of({DirectSchedule()}, schedule).as<GemmBlocking>();
  blocking.row_block +=
      value_of(field<&LoopsSchedule::grain>, schedule) + value_of(field<&GpuLoopsSchedule::grain>, schedule);
  return blocking;
}

/// Ranks, doubled and centred on 0. Equal values share the mean of theirs.
std::vector<double> ranks_of(const std::vector<double>& values) {
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  for (const double value : values) {
    const auto [first, last] = std::ranges::equal_range(sorted, value);
    ranks.push_back(
        static_cast<double>((first - sorted.begin()) + (last - sorted.begin()) - std::ssize(sorted)));
  }
  return ranks;
}

double spearman(const std::vector<double>& a, const std::vector<double>& b) {
  const std::vector<double> x = ranks_of(a);
  const std::vector<double> y = ranks_of(b);
  const auto dot = [](const auto& p, const auto& q) {
    return std::inner_product(p.begin(), p.end(), q.begin(), 0.0);
  };
  return dot(x, y) / std::max(std::sqrt(dot(x, x) * dot(y, y)), 1.0);
}

}  // namespace

Features features_of(const Workload& work, const Schedule& schedule, const Setting& setting) {
  const auto real = [](auto count) { return static_cast<double>(count); };
  const auto or_all = [&](int block, double all) { return block == 0 ? all : std::min(real(block), all); };
  const GemmBlocking blocking = blocking_like(schedule);
  const Products products = products_of(work, schedule);
  const double positions = real(products.count);
  const double rows = schedule.is<LoopsSchedule>() || schedule.is<GpuLoopsSchedule>()
                          ? std::max(work.operations, 1.0)
                          : real(products.rows);
  const double depth = real(products.depth);
  const double width = std::max(blocking.tile_vectors * setting.target.lanes, 1);
  const double height = std::max(blocking.tile_rows, 1);
  const double panels = std::ceil(real(products.columns) / width);
  const double work_item_rows = or_all(blocking.row_block, rows);
  const double work_item_panels = or_all(blocking.panel_block, panels);
  const double work_items =
      real(work.batch) * std::ceil(rows / work_item_rows) * std::ceil(panels / work_item_panels);
  const double work_items_per_thread = work_items / setting.target.threads;

  std::vector<double> values{std::log(predicted_cycles(work, schedule, setting)),
                             real(schedule.algorithm.index()),
                             real(setting.cold_weights),
                             real(work.epilogue_cost),
                             real(work.taps),
                             real(products.columns) / (panels * width),                       // lanes in use
                             work_item_rows / (height * std::ceil(work_item_rows / height)),  // rows in use
                             work_items_per_thread / std::ceil(work_items_per_thread),        // balance
                             height * blocking.tile_vectors,
                             height * blocking.tile_vectors / (height + blocking.tile_vectors)};
  for (const int factor : factors_of(schedule)) values.push_back(factor);
  for (const double size :
       {real(work.batch), rows, real(products.columns), depth, work_items_per_thread, work_item_rows / height,
        work_item_panels, or_all(blocking.depth_block, depth) * width,
        positions * depth * width * work_item_panels, positions * depth * work_item_rows,
        positions * work_item_rows * width, positions * depth * real(products.columns)})
    values.push_back(std::log2(size));
  Features features;
  for (const double value : values) features.push_back(static_cast<float>(std::round(value * 1e3) / 1e3));
  return features;
}

void LearnedModel::observe(const Record& record) {
  if (library_.empty() || !is_sample(record)) return;
  samples_[{record.kernel, record.range}][record.schedule] = {record.features, record.seconds};
  ++observed_;
}

bool LearnedModel::is_ready() {
  const double growth = static_cast<double>(observed_ - trained_at_);
  if (growth >= std::max<double>(fewest_samples, growth_between_trainings * static_cast<double>(trained_at_)))
    train();
  return trees_.has_value();
}

/// Times and analytic costs are taken relative to each kernel's best, so that all kernels teach one model.
void LearnedModel::train() {
  std::vector<Features> rows;
  std::vector<float> labels;
  std::vector<float> weights;
  for (const auto& [kernel, samples] : samples_) {
    double fastest = HUGE_VAL;
    float least_analytic = HUGE_VALF;
    for (const auto& [schedule, sample] : samples) {
      fastest = std::min(fastest, sample.seconds);
      least_analytic = std::min(least_analytic, sample.features[0]);
    }
    for (const auto& [schedule, sample] : samples) {
      const double slowdown = std::min(sample.seconds / fastest, worst_slowdown);
      rows.emplace_back(sample.features)[0] -= least_analytic;
      labels.push_back(static_cast<float>(std::log(slowdown)));
      // The order matters most among the best.
      weights.push_back(static_cast<float>(1 / (slowdown * slowdown)));
    }
  }
  trained_at_ = observed_;
  try {
    trees_.emplace(library_, rows, labels, weights);
  } catch (const Error& error) {
    *this = LearnedModel("");
    warn(fmt::format("{}; tuning goes on without it", error.what()));
  }
}

std::vector<float> LearnedModel::predict(std::vector<Features> rows, float least_analytic) const {
  for (Features& row : rows) row[0] -= least_analytic;
  return trees_ ? trees_->predict(rows) : std::vector<float>(rows.size());
}

std::vector<RankCorrelation> correlations_on_unseen_shapes(const std::vector<Record>& records,
                                                           const std::string& library) {
  // By shape and kernel, and then by schedule.
  std::map<std::pair<std::string, std::string>, std::map<std::string, const Record*>> kernels;
  const auto shape_of = [](const Record& record) {
    return record.task.substr(0, record.task.find(" into "));
  };
  for (const Record& record : records) {
    if (is_sample(record)) kernels[{shape_of(record), record.kernel}][record.schedule] = &record;
  }
  std::vector<RankCorrelation> correlations;
  for (const auto& [kernel, own] : kernels) {
    if (length(own) < fewest_samples) continue;
    LearnedModel model(library);
    for (const Record& record : records) {
      if (shape_of(record) != kernel.first) model.observe(record);
    }
    if (!model.is_ready()) continue;
    std::vector<Features> rows;
    std::vector<double> analytic;
    std::vector<double> measured;
    for (const auto& [schedule, record] : own) {
      analytic.push_back(rows.emplace_back(record->features)[0]);
      measured.push_back(record->seconds);
    }
    const std::vector<float> learned = model.predict(rows, static_cast<float>(std::ranges::min(analytic)));
    correlations.push_back({kernel.first, length(own), spearman(analytic, measured),
                            spearman({learned.begin(), learned.end()}, measured)});
  }
  return correlations;
}

}  // namespace strop
