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
  int Schedule::* field;
  std::function<Values(const Schedule&)> values;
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

/// The knobs of the work's schedules, each after those that it depends on. They leave the layouts alone.
std::vector<Knob> knobs_of(const Workload& work, const Setting& setting, Breadth breadth);

/// The algorithm of the work's schedules, unless their factors ask for Winograd or streaming.
Algorithm plain_algorithm(const Workload& work, const Setting& setting);
/// The one that a schedule's factors ask for.
Algorithm algorithm_for(const Schedule& schedule, Algorithm plain);

/// Whether a schedule from elsewhere gives right and compilable code for this work.
bool applies(const Schedule& schedule, const Workload& work, const Setting& setting);

using Dice = std::mt19937_64;

/// The schedules that some knobs span, and the ways to move among them.
class Space {
 public:
  Space(const Workload& work, const Setting& setting, Breadth breadth);

  /// Leaves one value for a field.
  void fix(int Schedule::* field, int value);

  std::vector<Schedule> all() const;
  /// The one that follows in the order of `all`, if any.
  std::optional<Schedule> after(Schedule schedule) const;
  /// With each knob in turn at its nearest value.
  Schedule nearest(Schedule schedule) const;
  /// With the knobs of `foreign`, which may be from another space, at their nearest values.
  Schedule imitate(Schedule schedule, const Schedule& foreign) const;
  /// With each knob in turn at a random value.
  Schedule sample(Dice& dice) const;
  /// Turns one knob, and then what depends on it as little as it must.
  Schedule mutate(Schedule schedule, Dice& dice) const;
  /// With each knob from either of the two, and then at its nearest value.
  Schedule cross(Schedule schedule, const Schedule& other, Dice& dice) const;

 private:
  void set(Schedule& schedule, const Knob& knob, int64_t value) const;

  Algorithm algorithm_;
  std::vector<Knob> knobs_;
};

/// The likely schedules, best first by the analytic model. Never empty.
std::vector<Schedule> ranked_schedules(const Workload& work, const Setting& setting);

}  // namespace strop
