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

int64_t any_of(const Values& values, Rng& rng) {
  return *std::next(values.begin(), static_cast<ptrdiff_t>(rng() % values.size()));
}

void set(Schedule& schedule, const Knob& knob, int64_t value) {
  *knob.field(schedule) = static_cast<int>(std::min<int64_t>(value, INT32_MAX));
}

/// With the factors that the two algorithms share.
Schedule in_algorithm(const Schedule& schedule, const Algorithm& blank) {
  if (schedule.algorithm.index() == blank.index()) return schedule;
  Schedule moved = schedule;
  moved.algorithm = blank;
  return with_factors_of(moved, schedule);
}

/// A dynamic number of rows may be far from its hint, which is often just the second size that Dynamo saw. So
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
  Rng rng(work.rows + work.depth + work.columns);
  std::set<Schedule> some;
  for (int i = 0; i < random_draws; ++i) some.insert(space.sample(rng));
  return {some.begin(), some.end()};
}

}  // namespace

Space::Space(const Workload& work, const Setting& setting, Breadth breadth)
    : templates_(templates_of(work, setting, breadth)) {}

void Space::fix(Field field, int value) {
  for (auto& [blank, knobs] : templates_) {
    if (Schedule probe{blank}; field(probe) == nullptr) continue;
    auto found = std::ranges::find(knobs, field, &Knob::field);
    if (found == knobs.end()) found = knobs.insert(found, {field, {}});
    found->values = always({value});
  }
}

void Space::fix_algorithm(const Algorithm& algorithm) { templates_ = {template_of({algorithm})}; }

const Template& Space::template_of(const Schedule& schedule) const {
  const auto found = std::ranges::find(templates_, schedule.algorithm.index(),
                                       [](const Template& each) { return each.blank.index(); });
  return found != templates_.end() ? *found : templates_.front();
}

std::vector<Schedule> Space::all() const {
  std::vector<Schedule> all;
  for (const auto& [blank, knobs] : templates_) {
    std::vector<Schedule> schedules{{blank}};
    for (const Knob& knob : knobs) {
      for (const Schedule& partial : std::exchange(schedules, {})) {
        for (const int64_t value : knob.values(partial)) set(schedules.emplace_back(partial), knob, value);
      }
    }
    all.insert(all.end(), schedules.begin(), schedules.end());
  }
  return all;
}

std::optional<Schedule> Space::after(Schedule schedule) const {
  const Template& own = template_of(schedule);
  for (const Knob& knob : own.knobs | std::views::reverse) {
    const Values values = knob.values(schedule);
    const auto next = values.upper_bound(*knob.field(schedule));
    set(schedule, knob, next != values.end() ? *next : 0);
    if (next != values.end()) return nearest(schedule);
  }
  if (&own == &templates_.back()) return std::nullopt;
  return nearest({std::next(&own)->blank});
}

Schedule Space::nearest(Schedule schedule) const {
  const Template& own = template_of(schedule);
  // Fields without a knob are zero.
  Schedule given = in_algorithm(schedule, own.blank);
  schedule.algorithm = own.blank;
  schedule.parallelism = {};
  for (const Knob& knob : own.knobs) {
    const auto gap = [&](int64_t value) { return std::abs(value - *knob.field(given)); };
    set(schedule, knob, std::ranges::min(knob.values(schedule), {}, gap));
  }
  return schedule;
}

Schedule Space::imitate(const Schedule& schedule, const Schedule& foreign) const {
  return nearest(in_layouts(foreign, schedule.layouts));
}

Schedule Space::sample(Rng& rng) const {
  const auto& [blank, knobs] = templates_[rng() % templates_.size()];
  Schedule schedule{blank};
  for (const Knob& knob : knobs) set(schedule, knob, any_of(knob.values(schedule), rng));
  return schedule;
}

Schedule Space::mutate(Schedule schedule, Rng& rng) const {
  const Template& own = template_of(schedule);
  schedule = in_algorithm(schedule, own.blank);
  for (size_t attempt = 0; attempt < 2 * own.knobs.size(); ++attempt) {
    const size_t place = rng() % (own.knobs.size() + 1);
    if (place == own.knobs.size()) {
      const Template& other = templates_[rng() % templates_.size()];
      if (&other != &own) return nearest(in_algorithm(schedule, other.blank));
      continue;
    }
    const Knob& knob = own.knobs[place];
    Values values = knob.values(schedule);
    values.erase(*knob.field(schedule));
    if (values.empty()) continue;
    set(schedule, knob, any_of(values, rng));
    break;
  }
  return nearest(schedule);
}

Schedule Space::cross(Schedule schedule, Schedule other, Rng& rng) const {
  const Template& own = template_of(rng() % 2 == 0 ? schedule : other);
  schedule = in_algorithm(schedule, own.blank);
  for (const Knob& knob : own.knobs) {
    const int* value = knob.field(other);
    if (value != nullptr && rng() % 2 == 0) set(schedule, knob, *value);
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
