#pragma once

#include <random>
#include <set>

#include "base/target.h"
#include "kernel/schedule.h"
#include "schedule/workload.h"

namespace strop {

/// What schedules are chosen for.
struct Setting {
  Target target;
  int opt_level = 3;
  bool cold_weights = false;    ///< the model outgrows the cache, so each call reads its weights from memory
  bool random_ranking = false;  ///< noise stands in for the analytic model, to show what a search does alone
};

using Values = std::set<int64_t>;

/// One field of a schedule, and its values once the knobs before it are set.
struct Knob {
  Field field;
  std::function<Values(const Schedule&)> values;
};

/// One algorithm's schedules. Each knob comes after those that it depends on.
struct Template {
  Algorithm blank;
  std::vector<Knob> knobs;
};

enum class Breadth : uint8_t {
  likely,  ///< a few thousand schedules, which every compilation ranks
  wide,    ///< up to millions, for tuning
};

/// For a knob whose values depend on no other.
inline auto always(const Values& values) {
  return [values](const Schedule&) { return values; };
}

/// The likely values, and in a wide space the further ones too.
inline Values among(Breadth breadth, Values likely, const Values& further) {
  if (breadth == Breadth::wide) likely.insert(further.begin(), further.end());
  return likely;
}

/// The algorithms that can compute the work, the plainest first. They leave the layouts and the fusion alone.
std::vector<Template> templates_of(const Workload& work, const Setting& setting, Breadth breadth);

/// Whether a schedule from elsewhere gives right and compilable code for this work.
bool applies(const Schedule& schedule, const Workload& work, const Setting& setting);

using Rng = std::mt19937_64;

/// The schedules that some templates span, and the ways to move among them.
class Space {
 public:
  Space(const Workload& work, const Setting& setting, Breadth breadth);

  /// Leaves one value for a field, in each algorithm that has it.
  void fix(Field field, int value);
  /// Leaves this algorithm alone, if it is among them.
  void fix_algorithm(const Algorithm& algorithm);

  std::vector<Schedule> all() const;
  /// The one that follows in the order of `all`, if any.
  std::optional<Schedule> after(Schedule schedule) const;
  /// With each knob in turn at its nearest value. A foreign algorithm gives way to the plainest.
  Schedule nearest(Schedule schedule) const;
  /// The nearest to `foreign`, which may be from another space, in the layouts of `schedule`.
  Schedule imitate(const Schedule& schedule, const Schedule& foreign) const;
  /// With each knob in turn at a random value.
  Schedule sample(Rng& rng) const;
  /// Turns one knob or takes another algorithm, and then changes what depends on that as little as it must.
  Schedule mutate(Schedule schedule, Rng& rng) const;
  /// With the algorithm and each knob from either of the two, and then at its nearest value.
  Schedule cross(Schedule schedule, Schedule other, Rng& rng) const;

 private:
  const Template& template_of(const Schedule& schedule) const;

  std::vector<Template> templates_;
};

/// The likely schedules, best first by the analytic model. Never empty.
std::vector<Schedule> ranked_schedules(const Workload& work, const Setting& setting);

}  // namespace strop
