#include "tune/strategies.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "schedule/cost.h"

namespace strop {
namespace {

constexpr int population = 12;
constexpr int generations = 4;
constexpr int children_in_a_generation = 60;

/// The candidates that are being put together.
class Batch {
 public:
  explicit Batch(const SearchState& state) : state_(state) {}

  void offer(const Schedule& schedule) {
    if (state_.is_new(schedule) && !contains(schedules, schedule)) schedules.push_back(schedule);
  }

  /// Gives up when `make` brings nothing new for a long time.
  void fill(int count, const std::function<Schedule()>& make) {
    constexpr int attempts = 400;
    for (int attempt = 0; attempt < attempts && length(schedules) < count; ++attempt) offer(make());
  }

  std::vector<Schedule> schedules;

 private:
  const SearchState& state_;
};

/// The lesser of two draws, so that the first ones are the likeliest.
template <class Item>
const Item& among_first(const std::vector<Item>& items, size_t count, Rng& rng) {
  count = std::min(count, items.size());
  return items[std::min(rng() % count, rng() % count)];
}

/// The top of the ranking is full of near twins, so a place is drawn evenly in its logarithm.
Schedule well_ranked(const SearchState& state) {
  constexpr size_t last_place = 1000;
  const double place =
      std::pow(std::min(state.ranked.size(), last_place), std::uniform_real_distribution()(state.rng));
  return state.space.nearest(state.ranked[static_cast<size_t>(place) - 1]);
}

Schedule child_of(const std::vector<Trial>& parents, const SearchState& state) {
  Rng& rng = state.rng;
  Schedule child = among_first(parents, population, rng).schedule;
  if (rng() % 3 == 0) child = state.space.cross(child, among_first(parents, population, rng).schedule, rng);
  do {
    child = state.space.mutate(child, rng);
  } while (rng() % 3 == 0);
  return child;
}

/// In the analytic model's order, and then the rest of the space.
std::vector<Schedule> grid_search(const SearchState& state, int count) {
  Batch batch(state);
  for (auto next = state.ranked.begin(); next != state.ranked.end() && length(batch.schedules) < count;
       ++next) {
    const Schedule schedule = in_layouts(*next, state.trials[0].schedule.layouts);
    if (state.is_new(schedule)) batch.offer(state.space.nearest(schedule));
  }
  for (std::optional<Schedule> next = state.space.nearest({}); next && length(batch.schedules) < count;
       next = state.space.after(*next))
    batch.offer(*next);
  return batch.schedules;
}

std::vector<Schedule> random_search(const SearchState& state, int count) {
  Batch batch(state);
  batch.fill(count, [&] { return state.space.sample(state.rng); });
  return batch.schedules;
}

/// The fastest that were measured breed. The first generation is drawn from the ranking.
std::vector<Schedule> genetic_search(const SearchState& state, int count) {
  Batch batch(state);
  if (length(state.trials) < population) batch.fill(count, [&] { return well_ranked(state); });
  batch.fill(count, [&] { return child_of(state.trials, state); });
  batch.fill(count, [&] { return state.space.sample(state.rng); });
  return batch.schedules;
}

/// Breeds for some generations by predicted costs alone, and measures the best that are unlike each other.
/// A share of each batch ignores the predictions, so that a wrong one gets corrected.
std::vector<Schedule> evolutionary_search(const SearchState& state, int count) {
  std::vector<Trial> pool;
  std::set<Schedule> born;
  const auto add_generation = [&](const std::function<Schedule()>& make) {
    std::vector<Schedule> children;
    for (int i = 0; i < children_in_a_generation; ++i) {
      if (const Schedule child = make(); born.insert(child).second) children.push_back(child);
    }
    const std::vector<double> costs = state.predict(children);
    for (size_t i = 0; i < children.size(); ++i) pool.push_back({children[i], costs[i]});
    std::ranges::stable_sort(pool, {}, &Trial::seconds);
  };
  add_generation([&] { return state.rng() % 2 == 0 ? well_ranked(state) : state.space.sample(state.rng); });
  add_generation([&] { return child_of(state.trials, state); });
  for (int generation = 0; generation < generations; ++generation)
    add_generation([&] { return child_of(pool, state); });

  // Half from similar tasks or by prediction, a quarter near the fastest so far, and the rest from the
  // ranking or the measured.
  Batch batch(state);
  for (const Schedule& winner : state.elsewhere) {
    if (length(batch.schedules) < count / 2)
      batch.offer(state.space.imitate(state.trials[0].schedule, winner));
  }
  for (const Trial& each : pool) {
    const auto is_close = [&](const Schedule& other) { return distance(each.schedule, other) < 2; };
    if (length(batch.schedules) < (count + 1) / 2 && std::ranges::none_of(batch.schedules, is_close))
      batch.offer(each.schedule);
  }
  batch.fill(count - count / 4, [&] { return state.space.mutate(state.trials[0].schedule, state.rng); });
  batch.fill(count, [&] {
    return length(state.trials) < 2 * population ? well_ranked(state) : child_of(state.trials, state);
  });
  batch.fill(count, [&] { return state.space.sample(state.rng); });
  return batch.schedules;
}

}  // namespace

Strategy strategy_named(std::string_view name) {
  using Entry = std::pair<std::string_view, Strategy>;
  constexpr std::array<Entry, 4> table{{{"evolutionary", evolutionary_search},
                                        {"genetic", genetic_search},
                                        {"grid", grid_search},
                                        {"random", random_search}}};
  const auto* found = std::ranges::find(table, name, &Entry::first);
  require(found != table.end(), "unknown strategy {}: choose {}", in_quotes(name),
          join(table, [](const Entry& entry) { return std::string(entry.first); }));
  return found->second;
}

Predict predict_from_neighbours(const std::vector<Trial>& trials, const Workload& work,
                                const Setting& setting) {
  constexpr double trust = 0.05;     // in the analytic model's slope, as a sum of squares
  constexpr double falloff = 1.2;    // of a trial's weight, for each field that differs
  constexpr double baseline = 1e-3;  // the weight of the mean error
  const auto analytic = [=](const Schedule& schedule) {
    return std::log(predicted_cycles(work, schedule, setting));
  };
  // A line through the logarithms of predicted (x) and measured (y) times, whose slope leans towards 1.
  std::vector<double> x;
  std::vector<double> y;
  for (const Trial& trial : trials) {
    x.push_back(analytic(trial.schedule));
    y.push_back(std::log(trial.seconds));
  }
  const double mean_x = std::accumulate(x.begin(), x.end(), 0.0) / length(x);
  const double mean_y = std::accumulate(y.begin(), y.end(), 0.0) / length(y);
  double covariance = trust;
  double variance = trust;
  for (size_t i = 0; i < x.size(); ++i) {
    covariance += (x[i] - mean_x) * (y[i] - mean_y);
    variance += (x[i] - mean_x) * (x[i] - mean_x);
  }
  const double slope = std::clamp(covariance / variance, 0.0, 1.0);
  return [=](const std::vector<Schedule>& schedules) {
    std::vector<double> costs;
    for (const Schedule& schedule : schedules) {
      double error = 0;
      double weights = baseline;
      for (size_t i = 0; i < trials.size(); ++i) {
        const double weight = std::exp(-falloff * distance(schedule, trials[i].schedule));
        error += weight * (y[i] - mean_y - slope * (x[i] - mean_x));
        weights += weight;
      }
      costs.push_back(slope * (analytic(schedule) - mean_x) + error / weights);
    }
    return costs;
  };
}

}  // namespace strop
