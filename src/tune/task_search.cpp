#include "tune/task_search.h"

#include "kernel/layout.h"
#include "schedule/cost.h"
#include "tune/decisions.h"

namespace strop {
namespace {

constexpr int batch_size = 8;
constexpr double least_gain = 0.01;  // less cannot be told from noise
constexpr int retimed_finalists = 3;
/// Inside the model, kernels differ from their times alone by about this factor.
constexpr double slowest_finalist = 1.12;
constexpr int trials_before_layouts = 16;
constexpr int most_failed_starts = 3;
/// Under a random ranking, trying their winners took ResNet-18 after 20 s from 17% to 12% behind the analytic
/// model's choice.
constexpr int similar_tasks = 3;

std::vector<LayoutPair> pairs_to_tune(const Group& group, const Tuning& tuning, const Target& target) {
  if (tuning.layout != usual_layout) return {effective_layouts(group, {tuning.layout, tuning.layout})};
  return tuning.graph_tuner == Solver::off ? std::vector<LayoutPair>(1) : layout_pairs(group, target);
}

bool have_like_knobs(const Workload& a, const Workload& b) {
  return a.kind == b.kind && a.has_contraction == b.has_contraction &&
         a.image.has_value() == b.image.has_value();
}

/// 0 for works of one shape, such as a convolution with and without a residual sum.
double unlikeness(const Workload& a, const Workload& b) {
  double sum = 0;
  for (const auto size : {&Workload::batch, &Workload::rows, &Workload::depth, &Workload::columns,
                          &Workload::points, &Workload::terms})
    sum += std::abs(std::log1p(a.*size) - std::log1p(b.*size));
  return sum;
}

}  // namespace

TaskSearch::TaskSearch(const Fused& model, const Task& task, std::span<const int64_t> sizes,
                       Measurer& measurer, LearnedModel& learned)
    : measurer_(measurer),
      learned_(learned),
      task_(task),
      instance_{task.key.hex(), model.groups[task.groups[0]], {sizes.begin(), sizes.end()}, model.setting},
      work_(workload_of(instance_.group, sizes)),
      summary_(summary_of(task, instance_.group, sizes)),
      pairs_(pairs_to_tune(instance_.group, measurer.tuning, model.setting.target)),
      space_(work_, model.setting, Breadth::wide),
      rng_(task.key.then(static_cast<int64_t>(measurer.tuning.seed)).low) {
  summary_.count = 0;
  const auto& by_range = task.choice.by_range;
  incumbent_ =
      in_layouts(by_range.contains(range()) ? by_range.at(range()) : task.choice.schedule, pairs_[0]);
  champion_.schedule = incumbent_;
  // All ranges share the packed weights, so the first to be tuned has chosen their packing.
  const bool has_other_ranges = by_range.size() > by_range.count(range());
  if (has_other_ranges && work_.b_is_constant) {
    space_.fix_algorithm(incumbent_.algorithm);
    for (const Field field : packing_fields) space_.fix(field, value_of(field, incumbent_));
  }
  for (const Record& record :
       measurer.database.measurements(instance_.key, range(), machine_of(model.setting.target))) {
    const std::optional<Schedule> schedule = schedule_in(record, task, model.setting);
    if (!schedule || (has_other_ranges && !pack_alike(*schedule, incumbent_, work_))) continue;
    seen_.insert(*schedule);
    seconds_.erase(*schedule);
    if (record.outcome == Outcome::timed) seconds_[*schedule] = record.seconds;
  }
}

void TaskSearch::add_kernels(int count, double seconds) {
  summary_.count += count;
  model_seconds_ += seconds;
}

double TaskSearch::estimated_seconds() const { return model_seconds_ * speed_; }

TaskSummary TaskSearch::summary() const {
  TaskSummary summary = summary_;
  summary.seconds = estimated_seconds() / std::max(summary.count, 1);
  return summary;
}

bool TaskSearch::is_finished() const { return is_exhausted_ || is_at_a_limit(); }

bool TaskSearch::is_at_a_limit() const {
  return failed_starts_ >= most_failed_starts || summary_.operations == 0 ||
         summary_.trials >= measurer_.tuning.max_trials_per_task ||
         summary_.trials - trials_at_last_gain_ >= measurer_.tuning.early_stopping;
}

/// What a kernel could gain at the processor's peak counts for less with each trial that does not find it.
double TaskSearch::promise() const {
  constexpr double least_headroom = 0.15;
  constexpr double findable = 0.15;  // of the headroom, as a first guess
  constexpr double usual_trial_seconds = 0.03;
  constexpr int winograd_saving = 4;  // F(4,3) multiplies this many times less
  const double multiplies = work_.operations * summary_.count / (work_.image ? winograd_saving : 1);
  const double floor = measurer_.progress.peak > 0 ? multiplies / measurer_.progress.peak : 0;
  const double headroom = std::max(estimated_seconds() - floor, least_headroom * estimated_seconds());
  const double gain = findable * headroom / (length(seen_) + length(pending_) + batch_size) +
                      recent_gain_ * estimated_seconds() / batch_size;
  return gain * static_cast<double>(summary_.trials + 1) / (spent_ + usual_trial_seconds);
}

std::vector<Trial> TaskSearch::trials_in(const LayoutPair& layouts) const {
  std::vector<Trial> trials;
  for (const auto& [schedule, seconds] : seconds_) {
    if (schedule.layouts == layouts) trials.push_back({schedule, seconds});
  }
  std::ranges::stable_sort(trials, {}, &Trial::seconds);
  return trials;
}

void TaskSearch::record(const Schedule& schedule, const Measurement& measurement) {
  const auto& [outcome, message, seconds, ratio] = measurement;
  const Record record{instance_.key,
                      range(),
                      machine_of(instance_.setting.target),
                      summary_.name,
                      to_string(schedule),
                      outcome,
                      seconds,
                      message,
                      features_of(work_, schedule, instance_.setting)};
  measurer_.database.append(record);
  learned_.observe(record);
  seen_.insert(schedule);
  seconds_.erase(schedule);
  if (outcome == Outcome::timed) {
    seconds_[schedule] = seconds;
  } else {
    ++measurer_.progress.failures[std::string(name_of(outcome))];
  }
  measurer_.spent_on("storing");
}

bool TaskSearch::time(const Candidate& reference, const Candidate& candidate, Care care) {
  std::optional<Measurement> measurement = measurer_.measure(instance_, reference, candidate, care);
  if (!measurement) return false;
  if (candidate.schedule != reference.schedule && measurement->outcome == Outcome::timed) {
    const double usual = seconds_.at(reference.schedule);
    const bool is_doubtful = pace_.is_disturbed(measurement->seconds / measurement->ratio / usual) &&
                             measurement->ratio < 1 - least_gain;
    if (is_doubtful) doubtful_.push_back(candidate);
    measurement->seconds = is_doubtful ? usual : measurement->ratio * usual;
  }
  record(candidate.schedule, *measurement);
  return measurement->outcome == Outcome::timed;
}

void TaskSearch::decide(const Schedule& schedule) {
  summary_.schedule = to_string(schedule);
  summary_.tuned = true;
  if (schedule.layouts != LayoutPair()) return;  // that is for a model to decide
  const auto timed = seconds_.find(schedule);
  measurer_.database.append({instance_.key, range(), machine_of(instance_.setting.target), summary_.name,
                             to_string(schedule), Outcome::chosen,
                             timed != seconds_.end() ? timed->second : 0});
}

/// Builds the champion and, if no earlier run has, takes the time that all others are relative to.
bool TaskSearch::start() {
  is_starting_ = true;
  if (champion_.variant.name.empty())
    anchor_ = champion_ = measurer_.build(instance_, {champion_.schedule})[0];
  bool is_ready = champion_.error.empty() && is_measured();
  if (!is_ready && measurer_.progress.trials < measurer_.tuning.num_trials) {
    ++summary_.trials;
    ++measurer_.progress.trials;
    is_ready = time(champion_, champion_, Care::screening);
    if (is_ready) decide(champion_.schedule);
    failed_starts_ += is_ready ? 0 : 1;
  }
  is_starting_ = false;
  return is_ready;
}

Predict TaskSearch::predictor(const std::vector<Trial>& trials) {
  return [this, fallback = predict_from_neighbours(trials, work_, instance_.setting)](
             const std::vector<Schedule>& schedules) {
    if (!learned_.is_ready()) return fallback(schedules);
    measurer_.progress.learned = true;
    std::vector<Features> rows;
    for (const Schedule& schedule : schedules)
      rows.push_back(features_of(work_, schedule, instance_.setting));
    const std::vector<float> costs =
        learned_.predict(rows, features_of(work_, ranked_[0], instance_.setting)[0]);
    return std::vector<double>(costs.begin(), costs.end());
  };
}

/// The champion with one side in another layout. Pairs of those are inferred.
std::vector<Schedule> TaskSearch::layouts_to_probe() const {
  std::vector<Schedule> probes;
  for (const LayoutPair& pair : std::span(pairs_).subspan(1)) {
    const auto is_there = [&](const Schedule& schedule) { return schedule.layouts == pair; };
    if ((pair.reads == usual_layout || pair.writes == usual_layout) &&
        std::ranges::none_of(seen_, is_there) && std::ranges::none_of(pending_, is_there))
      probes.push_back(in_layouts(champion_.schedule, pair));
  }
  return probes;
}

std::vector<Schedule> TaskSearch::winners_like_it(std::vector<TaskSearch*> all) const {
  std::erase_if(all, [&](const TaskSearch* other) {
    const bool has_winner = other->champion() != in_layouts(other->task_.leaders[0], other->pairs_[0]);
    return other == this || !has_winner || !have_like_knobs(work_, other->work_);
  });
  std::ranges::stable_sort(all, {}, [&](const TaskSearch* other) { return unlikeness(work_, other->work_); });
  std::vector<Schedule> winners;
  for (int i = 0; i < std::min(length(all), similar_tasks); ++i) winners.push_back(all[i]->champion());
  return winners;
}

std::vector<Schedule> TaskSearch::propose(int count, const std::vector<Schedule>& elsewhere) {
  std::vector<Schedule> probes = layouts_to_probe();
  probes.resize(std::min(length(probes), count));
  if (!probes.empty() && length(seen_) >= trials_before_layouts) return probes;

  // Now and then, the search goes on in other layouts that have the fastest schedule.
  const auto fastest = std::ranges::min_element(seconds_, {}, [](const auto& entry) { return entry.second; });
  const bool wanders = rng_() % 4 == 0 && contains(pairs_, fastest->first.layouts);
  if (ranked_.empty()) ranked_ = ranked_schedules(work_, instance_.setting);
  for (const LayoutPair& pair : {wanders ? fastest->first.layouts : pairs_[0], pairs_[0]}) {
    Space space = space_;
    if (pair.reads != usual_layout) space.fix(field<&LayoutPair::reads>, pair.reads);
    if (pair.writes != usual_layout) space.fix(field<&LayoutPair::writes>, pair.writes);
    const std::vector<Trial> trials = trials_in(pair);
    const auto is_untried = std::bind_front(&TaskSearch::is_new, this);
    const SearchState state{space, ranked_, trials, is_untried, predictor(trials), rng_, elsewhere};
    if (std::vector<Schedule> found = strategy_named(measurer_.tuning.strategy)(state, count); !found.empty())
      return found;
  }
  return probes;
}

/// A candidate that has the code of an earlier one is not timed again.
void TaskSearch::try_out(const Candidate& candidate) {
  codes_.insert(champion_.variant.name);
  if (candidate.error.empty() && !codes_.insert(candidate.variant.name).second) {
    seen_.insert(candidate.schedule);
    ++measurer_.progress.twins;
    return;
  }
  ++summary_.trials;
  ++measurer_.progress.trials;
  challenge(candidate);
}

/// Times a candidate, which becomes the champion if it keeps winning.
void TaskSearch::challenge(const Candidate& candidate) {
  const auto beats = [&](const Candidate& other, Care care) {
    return time(other, candidate, care) &&
           seconds_.at(candidate.schedule) < (1 - least_gain) * seconds_.at(other.schedule);
  };
  Candidate rival = champion_;
  if (!beats(rival, Care::screening)) return;
  bool wins = false;
  do {  // until it has met the one who is still the champion, since other devices find others meanwhile
    rival = champion_;
    if (!beats(rival, Care::final) || candidate.schedule.layouts != pairs_[0]) return;
    // If the incumbent beats what beat the champion, the champion had only been lucky.
    wins = rival.schedule == incumbent_ || beats(anchor_, Care::final);
  } while (rival.schedule != champion_.schedule);
  champion_ = wins ? candidate : anchor_;
  const double speed = seconds_.at(champion_.schedule) / seconds_.at(incumbent_);
  if (speed < speed_) {
    recent_gain_ += (1 - speed / speed_) / 2;
    trials_at_last_gain_ = summary_.trials;
  }
  speed_ = speed;
  decide(champion_.schedule);
}

void TaskSearch::retry_doubtful(double deadline) {
  for (const Candidate& candidate : std::exchange(doubtful_, {})) {
    if (measurer_.elapsed() >= deadline || candidate.schedule == champion_.schedule) continue;
    if (!pending_.insert(candidate.schedule).second) {
      doubtful_.push_back(candidate);
      continue;
    }
    challenge(candidate);
    pending_.erase(candidate.schedule);
  }
}

void TaskSearch::step(double deadline, const std::vector<TaskSearch*>& all) {
  const double began = measurer_.elapsed();
  const auto trials_left = [&] { return measurer_.tuning.num_trials - measurer_.progress.trials; };
  recent_gain_ /= 3;
  retry_doubtful(deadline);
  const int64_t room = is_measured() ? batch_size : batch_size - 1;  // the start counts too
  if (start() && trials_left() > 0 && !is_finished()) {
    const std::vector<Schedule> schedules =
        propose(static_cast<int>(std::min(room, trials_left())), winners_like_it(all));
    is_exhausted_ = schedules.empty();
    pending_.insert(schedules.begin(), schedules.end());
    for (const Candidate& candidate : measurer_.build(instance_, schedules)) {
      if (measurer_.elapsed() < deadline && trials_left() > 0 && !is_at_a_limit()) try_out(candidate);
      pending_.erase(candidate.schedule);
    }
  }
  spent_ += measurer_.elapsed() - began;
}

std::vector<Schedule> TaskSearch::finalists(int most) const {
  if (!is_measured()) return {};
  std::vector<Schedule> chosen;
  const auto consider = [&](const Schedule& schedule) {
    if (schedule != incumbent_ && !contains(chosen, schedule) && length(chosen) < most)
      chosen.push_back(schedule);
  };
  if (seconds_.contains(champion_.schedule)) consider(champion_.schedule);
  // An interrupted run may have left an incumbent that was never confirmed.
  if (pack_alike(task_.leaders[0], incumbent_, work_) || range() == 0)
    consider(in_layouts(task_.leaders[0], pairs_[0]));
  for (const auto& [schedule, seconds] : trials_in(pairs_[0])) {
    if (seconds < slowest_finalist * seconds_.at(champion_.schedule)) consider(schedule);
  }
  return chosen;
}

void TaskSearch::hold_finals(double deadline) {
  std::vector<Schedule> schedules = finalists(retimed_finalists);
  if (schedules.empty() || !seconds_.contains(incumbent_) || measurer_.elapsed() > deadline) return;
  schedules.insert(schedules.begin(), incumbent_);
  const std::vector<Candidate> candidates = measurer_.build(instance_, schedules);
  const Candidate* best = candidates.data();
  for (const Candidate& candidate : std::span(candidates).subspan(1)) {
    if (measurer_.elapsed() > deadline) break;
    if (time(candidates[0], candidate, Care::final) &&
        seconds_.at(candidate.schedule) < seconds_.at(best->schedule))
      best = &candidate;
    champion_ = *best;
  }
  speed_ = seconds_.at(champion_.schedule) / seconds_.at(incumbent_);
}

bool TaskSearch::examine(const Schedule& schedule) {
  if (!examined_.insert(schedule).second || !is_measured() || !start()) return false;
  time(champion_, measurer_.build(instance_, {schedule})[0], Care::final);
  return true;
}

/// How many times as long one schedule takes in these layouts as in its own.
std::optional<double> TaskSearch::measured_factor(const LayoutPair& layouts) const {
  std::vector<double> factors;
  for (const auto& [schedule, seconds] : trials_in(layouts)) {
    if (const auto own = seconds_.find(in_layouts(schedule, pairs_[0])); own != seconds_.end())
      factors.push_back(seconds / own->second);
  }
  return factors.empty() ? std::nullopt : std::optional(median(factors));
}

/// The same, inferred where it was not measured: from each side alone, or else from the analytic model.
double TaskSearch::factor_of(const LayoutPair& layouts) const {
  if (const std::optional<double> factor = measured_factor(layouts)) return *factor;
  const std::optional<double> reading = measured_factor({layouts.reads, usual_layout});
  const std::optional<double> writing = measured_factor({usual_layout, layouts.writes});
  if (reading && writing) return *reading * *writing;
  Setting setting = instance_.setting;
  setting.random_ranking = false;
  return predicted_cycles(work_, in_layouts(champion_.schedule, layouts), setting) /
         predicted_cycles(work_, champion_.schedule, setting);
}

std::vector<Offer> TaskSearch::offers(const Schedule& own) const {
  const double seconds = is_measured() ? seconds_.at(champion_.schedule) : summary().seconds;
  std::vector<Offer> offers{{own, seconds}};
  for (const LayoutPair& pair : std::span(pairs_).subspan(1)) {
    const Schedule moved = in_layouts(own, pair);
    std::vector<Trial> trials = trials_in(pair);
    if (!seen_.contains(moved)) trials.push_back({moved, seconds * factor_of(pair)});
    if (trials.empty()) continue;  // all that were tried there failed
    const Trial best = std::ranges::min(trials, {}, &Trial::seconds);
    offers.push_back({best.schedule, best.seconds * (1 + least_gain)});
  }
  return offers;
}

}  // namespace strop
