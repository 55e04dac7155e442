#include "tune/confirmation.h"

#include "kernel/layout.h"
#include "plan/tile_fusion.h"
#include "tune/conversions.h"
#include "tune/decisions.h"

namespace strop {
namespace {

// A team has one finalist of each task, all of the same rank.
constexpr int most_teams = 10;
constexpr int team_turns = 21;
constexpr int whole_turns = 41;

// On a busy machine equal kernels differ by 10% in one turn. These let through about one in twenty of the
// finalists that are no better.
constexpr double least_gain = 0.01;
constexpr double turns_that_may_lose = 0.3;
constexpr double turns_that_layouts_may_lose = 0.4;

// When each part must end, as a share of the time until the deadline.
constexpr double end_of_teams = 0.4;
constexpr double end_of_solving = 0.5;
constexpr double end_of_layouts = 0.6;
constexpr double end_of_pipelines = 0.88;

// After the analytic model's plan for pipelines come others, drawn with this much noise in its times.
constexpr int most_pipeline_plans = 12;
constexpr double pipeline_noise = 0.06;

constexpr int most_rounds_of_solving = 4;

class Confirmation {
 public:
  Confirmation(Participant& graph, Measurer& measurer, std::map<const TaskSearch*, Schedule>& settled,
               double deadline)
      : graph_(graph),
        model_(graph.subject.model),
        bench_(*graph.bench),
        measurer_(measurer),
        settled_(settled),
        deadline_(deadline) {
    for (int task = 0; task < length(model_.tasks); ++task) {
      const TaskSearch* search = graph.searches[task];
      if (search == nullptr) {
        winners_.push_back(model_.tasks[task].choice.schedule);
      } else if (settled.contains(search)) {
        winners_.push_back(settled.at(search));
      } else {
        winners_.push_back(search->incumbent());
        open_.push_back(task);
      }
    }
  }

  Verdict run() {
    const std::vector<Schedule> incumbents = winners_;
    const Bench::Entry original = bench_.build(graph_.subject.choices);
    best_ = original;
    if (!same_code(choices_for(winners_), original.choices)) best_ = bench_.build(choices_for(winners_));
    for (int rank = 0; rank < most_teams && has_time(end_of_teams, 2); ++rank) try_team(rank);
    Verdict verdict;
    verdict.layouts = choose_layouts();
    choose_pipelines();

    const bool is_same = best_.program == original.program;
    const Comparison times = bench_.compare(original, best_, is_same ? fewest_turns : whole_turns, deadline_);
    const double saving = is_same ? 0 : times.median_saving(all_groups_);
    const bool is_asked_for = measurer_.tuning.layout != usual_layout;
    const bool is_right = bench_.gives_reference(best_);
    if (!is_right) warn("the tuned model gave another result than the untuned one, and so is not used");
    const bool is_kept = is_right && (saving > 0 || is_same || is_asked_for);
    verdict.before = times.before(all_groups_);
    verdict.after = verdict.before - (is_kept ? saving : 0);
    verdict.noise = times.noise(all_groups_);
    verdict.layouts.adopted = verdict.layouts.adopted && is_kept;
    for (const int task : open_) {
      TaskSearch& search = *graph_.searches[task];
      settled_[&search] = is_kept ? winners_[task] : incumbents[task];
      if (search.is_measured()) search.decide(settled_[&search]);
    }
    const auto is_measured = [](const TaskSearch* search) {
      return search != nullptr && search->is_measured();
    };
    if (is_asked_for || std::ranges::any_of(graph_.searches, is_measured))
      store_layouts(model_, (is_kept ? best_ : original).choices, verdict.after, measurer_.database);
    return verdict;
  }

 private:
  double until(double share) const { return std::lerp(start_, deadline_, share); }

  /// Whether this many builds and a short comparison would end within that share of the time.
  bool has_time(double share, int builds) const {
    return measurer_.elapsed() + builds * graph_.build_seconds + 3 * fewest_turns * graph_.call_seconds <
           until(share);
  }

  static bool same_code(const std::vector<Choice>& a, const std::vector<Choice>& b) {
    const auto text_of = [](const Choice& choice) { return to_string(choice); };
    return std::ranges::equal(a, b, {}, text_of, text_of);
  }

  /// From a schedule for each task, a choice for each group.
  std::vector<Choice> choices_for(const std::vector<Schedule>& schedules) const {
    std::vector<Choice> choices = usual_choices(model_);
    for (size_t i = 0; i < schedules.size(); ++i) {
      const Task& task = model_.tasks[i];
      const TaskSearch* search = graph_.searches[i];
      if (search == nullptr || (search->range() != 0 && schedules[i] == search->incumbent())) continue;
      for (const int group : task.groups)
        choices[group] = with_winner(task.choice, task, search->range(), schedules[i]);
    }
    return choices;
  }

  /// A kernel can gain by leaving its result where the next one finds it more slowly, so that loss counts
  /// too. A champion has the worker's timings on its side, and needs less proof than the other finalists.
  bool is_confirmed(const Task& task, const Comparison& times, bool is_champion) const {
    std::vector<int> next_groups;
    for (const int group : task.groups) {
      if (group + 1 < length(all_groups_) && !contains(task.groups, group + 1))
        next_groups.push_back(group + 1);
    }
    const double saving = times.median_saving(task.groups);
    const double net = saving + std::min(times.median_saving(next_groups), 0.0) / (is_champion ? 2 : 1);
    if (is_champion) return net > 0;
    return net > least_gain * times.before(task.groups) && is_clearly_faster(task.groups, times);
  }

  /// Each task's finalist of one rank, all in one program: that costs the same for 30 tasks as for one.
  void try_team(int rank) {
    std::vector<Schedule> team = winners_;
    for (const int task : open_) {
      const std::vector<Schedule> finalists = graph_.searches[task]->finalists(most_teams);
      if (rank < length(finalists)) team[task] = finalists[rank];
    }
    if (team == winners_) return;
    Bench::Entry trial = bench_.build(choices_for(team));
    if (!bench_.gives_reference(trial)) {
      ++measurer_.progress.failures[std::string(name_of(Outcome::wrong_answer))];
      return;
    }
    // The champions matter most, but must leave time for others.
    const double deadline =
        rank == 0 ? std::midpoint(measurer_.elapsed(), until(end_of_teams)) : until(end_of_teams);
    const Comparison times = bench_.compare(best_, trial, team_turns, deadline);
    const std::vector<Schedule> before = winners_;
    for (const int task : open_) {
      const bool is_champion = team[task] == graph_.searches[task]->champion();
      if (is_confirmed(model_.tasks[task], times, is_champion)) winners_[task] = team[task];
    }
    if (winners_ == before) return;
    if (winners_ != team) trial = {};  // first, so that the weights are not held once more
    best_ = winners_ == team ? trial : bench_.build(choices_for(winners_));
  }

  Prices prices(const ConversionTimes& conversions) const {
    Prices prices{{}, std::bind_front(&ConversionTimes::seconds, &conversions)};
    for (size_t task = 0; task < winners_.size(); ++task) {
      const TaskSearch* search = graph_.searches[task];
      prices.offers.push_back(search != nullptr ? search->offers(winners_[task])
                                                : std::vector<Offer>{{winners_[task]}});
    }
    return prices;
  }

  /// Times what the solution relies on and was only inferred, or timed once. Returns whether there was any.
  bool examine(const Layouts& layouts, ConversionTimes& conversions) {
    bool any = false;
    for (size_t task = 0; task < winners_.size(); ++task) {
      for (const int group : model_.tasks[task].groups) {
        if (layouts.schedules[group] != winners_[task] && measurer_.elapsed() < until(end_of_solving))
          any = graph_.searches[task]->examine(layouts.schedules[group]) || any;
      }
    }
    const Arrangement arrangement = arrange(model_, with_layouts(best_.choices, layouts.schedules));
    for (size_t i = 0; i < arrangement.groups.size(); ++i) {
      const Group& group = arrangement.groups[i];
      if (group.origin != conversion_origin || measurer_.elapsed() >= until(end_of_solving)) continue;
      const LayoutPair pair = effective_layouts(group, arrangement.choices[i].schedule.layouts);
      any = conversions.examine(group.tensors[0], pair) || any;
    }
    return any;
  }

  /// Solves for the layouts until the solution rests on measurements, and then tries it in the whole graph.
  LayoutReport choose_layouts() {
    ConversionTimes conversions(model_, measurer_);
    Layouts layouts;
    LayoutReport report;
    for (int round = 1;; ++round) {
      const Prices known = prices(conversions);
      const Stopwatch solving;
      layouts = solve_layouts(model_, known, measurer_.tuning.graph_tuner);
      report = {layouts.solver, layouts.optimal, solving.elapsed()};
      measurer_.spent_on("confirming");
      if (round == most_rounds_of_solving || measurer_.tuning.num_trials == 0 ||
          !examine(layouts, conversions))
        break;
    }
    const std::vector<Choice> choices = with_layouts(best_.choices, layouts.schedules);
    report.changed = static_cast<int>(std::ranges::count_if(
        layouts.schedules, [](const Schedule& schedule) { return schedule.layouts != LayoutPair(); }));
    report.conversions = length(arrange(model_, choices).groups) - length(model_.groups);
    report.estimated_saving = layouts.first_offers_cost - layouts.cost;
    report.adopted = choices == best_.choices;
    if (report.adopted || !has_time(1, 1)) return report;
    const Bench::Entry trial = bench_.build(choices);
    const Comparison times = bench_.compare(best_, trial, whole_turns, until(end_of_layouts));
    report.measured_saving = times.median_saving(all_groups_);
    report.adopted = length(times.turns) >= fewest_turns &&
                     times.saving(all_groups_, turns_that_layouts_may_lose) > 0 &&
                     bench_.gives_reference(trial);
    if (report.adopted) best_ = trial;
    return report;
  }

  /// Tries plans for pipelines in the whole graph, and keeps each stretch of one that is faster.
  void choose_pipelines() {
    Rng rng(measurer_.tuning.seed);
    std::lognormal_distribution noise(0.0, pipeline_noise);
    std::set<std::vector<Choice>> tried{best_.choices};
    for (int plan = 0; plan < most_pipeline_plans; ++plan) {
      const bool can_measure = has_time(end_of_pipelines, 2) && measurer_.tuning.num_trials > 0;
      if (plan > 0 && !can_measure) break;
      const std::vector<Choice> choices =
          with_pipelines(model_, best_.choices, plan == 0 ? Noise() : [&] { return noise(rng); });
      if (choices == best_.choices || !tried.insert(choices).second) continue;
      Bench::Entry trial = bench_.build(choices);
      const std::vector<Choice> kept =
          can_measure
              ? faster_stretches(trial, bench_.compare(best_, trial, team_turns, until(end_of_pipelines)),
                                 plan == 0)
              : choices;
      if (kept == best_.choices || !bench_.gives_reference(trial)) continue;
      if (kept != choices) trial = {};
      best_ = kept == choices ? trial : bench_.build(kept);
    }
  }

  /// A stretch of groups ends where no pipeline of either plan goes on. The analytic model's plan needs less
  /// proof.
  std::vector<Choice> faster_stretches(const Bench::Entry& trial, const Comparison& times,
                                       bool is_analytic) const {
    std::vector<Choice> kept = best_.choices;
    std::vector<int> stretch;
    for (int group = length(kept) - 1, first = group; group >= 0; --group) {
      stretch.push_back(group);
      for (const Bench::Entry* entry : {&best_, &trial})
        first = std::min(first, group - entry->choices[group].schedule.fusion.producers);
      if (group > first) continue;
      const bool is_faster =
          is_analytic ? times.median_saving(stretch) > 0 : is_clearly_faster(stretch, times);
      for (const int member : std::exchange(stretch, {}))
        kept[member] = (is_faster ? trial : best_).choices[member];
    }
    return kept;
  }

  static bool is_clearly_faster(const std::vector<int>& groups, const Comparison& times) {
    return length(times.turns) >= fewest_turns &&
           times.median_saving(groups) > least_gain * times.before(groups) &&
           times.saving(groups, turns_that_may_lose) > 0;
  }

  Participant& graph_;
  const Fused& model_;
  Bench& bench_;
  Measurer& measurer_;
  std::map<const TaskSearch*, Schedule>& settled_;
  double start_ = measurer_.elapsed();
  double deadline_;
  std::vector<int> all_groups_ = first_integers(length(model_.groups));
  std::vector<int> open_;          // the tasks that no earlier graph has settled
  std::vector<Schedule> winners_;  // by task
  Bench::Entry best_;              // the program of the winners
};

}  // namespace

double seconds_to_confirm(const Participant& graph) {
  const double turn = 4 * graph.call_seconds;  // two programs, each after a run that warms it up
  return most_teams * (2 * graph.build_seconds + team_turns * turn) / end_of_teams;
}

Verdict confirm(Participant& graph, Measurer& measurer, std::map<const TaskSearch*, Schedule>& settled,
                double deadline) {
  const Verdict verdict = Confirmation(graph, measurer, settled, deadline).run();
  measurer.spent_on("confirming");
  return verdict;
}

}  // namespace strop
