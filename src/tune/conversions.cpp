#include "tune/conversions.h"

#include "base/text.h"
#include "kernel/layout.h"
#include "schedule/cost.h"

namespace strop {
namespace {

constexpr double usual_cycle_seconds = 0.3e-9;

std::string key_of(const GroupTensor& tensor) { return digest_of(to_string(conversion_of(tensor))).hex(); }

}  // namespace

ConversionTimes::ConversionTimes(const Fused& model, Measurer& measurer)
    : setting_(model.setting), measurer_(measurer) {
  std::map<std::string, const GroupTensor*> tensors;
  for (const Group& group : model.groups) {
    for (const GroupTensor& tensor : group.tensors) {
      if (tensor.has_channels()) tensors[key_of(tensor)] = &tensor;
    }
  }
  for (const auto& [key, tensor] : tensors) {
    for (const Record& record : measurer.database.measurements(key, 0, machine_of(setting_.target))) {
      const std::optional<Schedule> schedule = parse_schedule(record.schedule);
      if (schedule && record.outcome == Outcome::timed)
        timed_[{key, schedule->layouts}] = {record.seconds,
                                            conversion_cycles(*tensor, schedule->layouts, setting_.target)};
    }
  }
}

double ConversionTimes::seconds(const GroupTensor& tensor, const LayoutPair& layouts) const {
  if (const auto found = timed_.find({key_of(tensor), layouts}); found != timed_.end())
    return found->second.seconds;
  std::vector<double> all;
  std::vector<double> alike;
  for (const auto& [key, timed] : timed_) {
    all.push_back(timed.seconds / timed.cycles);
    if (key.second == layouts) alike.push_back(all.back());
  }
  const double cycle = all.empty() ? usual_cycle_seconds : median(alike.empty() ? all : alike);
  return cycle * conversion_cycles(tensor, layouts, setting_.target);
}

bool ConversionTimes::examine(const GroupTensor& tensor, const LayoutPair& layouts) {
  const Key key{key_of(tensor), layouts};
  if (timed_.contains(key) || !examined_.insert(key).second) return false;
  const KernelInstance instance{key.first, conversion_of(tensor), {}, setting_};
  const Candidate copy = measurer_.build(instance, {conversion_schedule(layouts)})[0];
  const std::optional<Measurement> measured = measurer_.measure(instance, copy, copy, Care::screening);
  if (!measured) return false;
  measurer_.database.append({key.first, 0, machine_of(setting_.target),
                             "conversion of " + bracketed(tensor.shape), to_string(copy.schedule),
                             measured->outcome, measured->seconds, measured->message});
  if (measured->outcome == Outcome::timed)
    timed_[key] = {measured->seconds, conversion_cycles(tensor, layouts, setting_.target)};
  return true;
}

}  // namespace strop
