#include "schedule/space.h"

#include <ranges>
#include <utility>

#include "base/interrupt.h"
#include "schedule/cost.h"

namespace strop {
namespace {

/// The length of a typical sequence.
constexpr int64_t usual_rows = 128;

/// With random ranking, this many draws stand in for the likely schedules.
constexpr int random_draws = 2000;

int64_t any_of(const Values& values, Dice& dice) {
  return *std::next(values.begin(), static_cast<ptrdiff_t>(dice() % values.size()));
}

/// A free number of rows may be far from its hint, which is often just the second size that Dynamo saw. So
/// one schedule must also serve a short, a usual and a long sequence.
std::vector<Workload> likely_workloads(const Workload& work) {
  std::vector<Workload> likely{work};
  if (work.fixed_rows || work.image) return likely;
  for (const int64_t rows : {usual_rows / 8, usual_rows, usual_rows * 4})
    likely.push_back(work.with_rows(rows));
  return likely;
}

std::vector<Schedule> random_schedules(const Workload& work, const Setting& setting) {
  const Space space(work, setting, Breadth::wide);
  Dice dice(work.rows + work.depth + work.columns);
  std::set<Schedule> some;
  for (int i = 0; i < random_draws; ++i) some.insert(space.sample(dice));
  return {some.begin(), some.end()};
}

}  // namespace

Space::Space(const Workload& work, const Setting& setting, Breadth breadth)
    : algorithm_(plain_algorithm(work, setting)), knobs_(knobs_of(work, setting, breadth)) {}

void Space::fix(int Schedule::* field, int value) {
  auto found = std::ranges::find(knobs_, field, &Knob::field);
  if (found == knobs_.end()) found = knobs_.insert(found, {field, {}});
  found->values = always({value});
}

void Space::set(Schedule& schedule, const Knob& knob, int64_t value) const {
  schedule.*knob.field = static_cast<int>(std::min<int64_t>(value, INT32_MAX));
  schedule.algorithm = algorithm_for(schedule, algorithm_);
}

std::vector<Schedule> Space::all() const {
  std::vector<Schedule> schedules(1);
  for (const Knob& knob : knobs_) {
    for (const Schedule& partial : std::exchange(schedules, {})) {
      for (const int64_t value : knob.values(partial)) set(schedules.emplace_back(partial), knob, value);
    }
  }
  return schedules;
}

std::optional<Schedule> Space::after(Schedule schedule) const {
  for (const Knob& knob : knobs_ | std::views::reverse) {
    const Values values = knob.values(schedule);
    const auto next = values.upper_bound(schedule.*knob.field);
    set(schedule, knob, next != values.end() ? *next : 0);
    if (next != values.end()) return nearest(schedule);
  }
  return std::nullopt;
}

Schedule Space::nearest(Schedule schedule) const {
  for (const Knob& knob : knobs_) {
    const auto gap = [&](int64_t value) { return std::abs(value - schedule.*knob.field); };
    set(schedule, knob, std::ranges::min(knob.values(schedule), {}, gap));
  }
  return schedule;
}

Schedule Space::imitate(Schedule schedule, const Schedule& foreign) const {
  for (const Knob& knob : knobs_) schedule.*knob.field = foreign.*knob.field;
  return nearest(schedule);
}

Schedule Space::sample(Dice& dice) const {
  Schedule schedule;
  for (const Knob& knob : knobs_) set(schedule, knob, any_of(knob.values(schedule), dice));
  return schedule;
}

Schedule Space::mutate(Schedule schedule, Dice& dice) const {
  for (size_t attempt = 0; attempt < 2 * knobs_.size(); ++attempt) {
    const Knob& knob = knobs_[dice() % knobs_.size()];
    Values values = knob.values(schedule);
    values.erase(schedule.*knob.field);
    if (values.empty()) continue;
    set(schedule, knob, any_of(values, dice));
    break;
  }
  return nearest(schedule);
}

Schedule Space::cross(Schedule schedule, const Schedule& other, Dice& dice) const {
  for (const Knob& knob : knobs_) {
    if (dice() % 2 == 0) set(schedule, knob, other.*knob.field);
  }
  return nearest(schedule);
}

/// By the sum, over the likely workloads, of how many times slower than the best a schedule is.
std::vector<Schedule> ranked_schedules(const Workload& work, const Setting& setting) {
  poll_interrupt();
  const std::vector<Workload> likely = likely_workloads(work);
  const Workload largest = likely.size() > 1 ? work.with_rows(std::max(work.rows, usual_rows)) : work;
  std::vector<Schedule> space = Space(largest, setting, Breadth::likely).all();
  for (Schedule& schedule : space) set_prefetching(schedule, largest, setting);
  if (setting.random_ranking) space = random_schedules(work, setting);
  std::vector<std::pair<double, size_t>> costs;
  for (size_t i = 0; i < space.size(); ++i) costs.emplace_back(0, i);
  for (const Workload& each : likely) {
    std::vector<double> cycles;
    for (const Schedule& schedule : space) cycles.push_back(predicted_cycles(each, schedule, setting));
    const double least = std::ranges::min(cycles);
    for (auto& [cost, position] : costs) cost += cycles[position] / least;
  }
  std::ranges::sort(costs);
  std::vector<Schedule> ranked;
  ranked.reserve(space.size());
  for (const auto& [cost, position] : costs) ranked.push_back(space[position]);
  return ranked;
}

}  // namespace strop
