#include "tune/search.h"

#include "plan/tile_fusion.h"
#include "tune/confirmation.h"

namespace strop {
namespace {

// The closing follows the search: first the finals of each task, and then confirmation in each graph.
constexpr double most_closing_share = 0.28;   // of the budget
constexpr double finals_share = 0.15;         // of the closing
constexpr double least_closing_seconds = 10;  // that it may take, if the budget has them left
constexpr int profiled_calls = 3;
constexpr double most_profiling_share = 0.05;    // of the budget
constexpr int64_t most_borrowed_records = 6000;  // training time grows with them

class Tuner {
 public:
  Tuner(const Tuning& tuning, Database& database, const Report& report, const std::shared_ptr<Runner>& runner)
      : measurer_(tuning, database, report, runner),
        learned_(tuning.strategy == "evolutionary" ? tuning.xgboost : "") {
    measurer_.refresh = [this] { refresh(); };
  }

  TuningProgress run(std::span<const Subject> subjects) {
    TuningProgress& progress = measurer_.progress;
    progress.phase = "searching";
    for (const Subject& subject : subjects) enrol(subject);
    for (const Record& record : measurer_.database.latest_measurements(
             machine_of(subjects[0].model.setting.target), most_borrowed_records))
      learned_.observe(record);
    measurer_.spent_on("preparing");

    // The caller then compiles each graph once more.
    const double end = measurer_.tuning.seconds -
                       sum_over_graphs([](const Participant& graph) { return graph.build_seconds; });
    const double wanted = sum_over_graphs(seconds_to_confirm) / (1 - finals_share);
    closing_seconds_ = std::min(wanted, most_closing_share * measurer_.tuning.seconds);
    search_until(end - closing_seconds_);

    progress.phase = "confirming";
    deadline_ = std::min(end, measurer_.elapsed() + std::max(2 * wanted, least_closing_seconds));
    close();
    progress.phase = "done";
    measurer_.report();
    return progress;
  }

 private:
  double sum_over_graphs(const std::function<double(const Participant&)>& of) const {
    return std::accumulate(graphs_.begin(), graphs_.end(), 0.0,
                           [&](double sum, const Participant& graph) { return sum + of(graph); });
  }

  /// Finds where the graph's time goes, with each group as a kernel of its own. Equal tasks of all graphs
  /// share one search.
  void enrol(const Subject& subject) {
    Participant& graph =
        graphs_.emplace_back(Participant{subject, std::make_unique<Bench>(subject, measurer_)});
    const Stopwatch building;
    const Bench::Entry entry = graph.bench->build(without_pipelines(subject.choices));
    const std::vector<int64_t> sizes = graph.bench->set_reference(entry);
    graph.build_seconds = building.elapsed();
    const Bench::Entry original =
        entry.choices == subject.choices ? entry : graph.bench->build(subject.choices);
    Comparison times;
    do {
      const std::vector<double> apart = graph.bench->time_groups(entry);
      times.turns.push_back(
          {apart, original.program == entry.program ? apart : graph.bench->time_groups(original)});
    } while (length(times.turns) < profiled_calls &&
             measurer_.elapsed() < most_profiling_share * measurer_.tuning.seconds);
    for (const Task& task : subject.model.tasks) {
      const Group& group = subject.model.groups[task.groups[0]];
      TaskSearch*& search = graph.searches.emplace_back();
      if (group.prepares || value_at(product(group.tensors[group.result()].shape), sizes) == 0) continue;
      const std::pair key(task.key, range_at(group, sizes));
      search = &searches_.try_emplace(key, subject.model, task, sizes, measurer_, learned_).first->second;
      search->add_kernels(length(task.groups) * static_cast<int>(subject.calls),
                          subject.calls * times.before(task.groups));
      graph.call_seconds += times.before(task.groups);
    }
    apart_seconds_ += subject.calls * graph.call_seconds;
    const std::vector<int> all = first_integers(length(subject.model.groups));
    measurer_.progress.before += subject.calls * (times.before(all) - times.median_saving(all));
  }

  /// The costliest first.
  std::vector<TaskSearch*> searches() {
    std::vector<TaskSearch*> all;
    for (auto& [key, search] : searches_) all.push_back(&search);
    std::ranges::sort(all, std::greater(), &TaskSearch::estimated_seconds);
    return all;
  }

  void search_until(double deadline) {
    constexpr double seconds_to_wait = 0.02;
    measurer_.on_each_device([&] {
      for (std::vector<TaskSearch*> open = searches();
           measurer_.progress.trials < measurer_.tuning.num_trials;) {
        std::erase_if(open, [](const TaskSearch* search) { return search->is_finished(); });
        if (open.empty() || (measurer_.elapsed() > deadline && measurer_.progress.trials > 0)) break;
        TaskSearch* best = std::ranges::max(open, {}, [](const TaskSearch* search) {
          return std::pair(!search->is_starting(), search->promise());
        });
        if (best->is_starting()) {
          measurer_.pause(seconds_to_wait);
        } else {
          best->step(deadline, searches());
        }
        measurer_.poll();
      }
    });
    measurer_.spent_on("searching");
  }

  /// The costliest graph comes first, since a task that graphs share is settled by the first of them.
  void close() {
    const double end_of_finals = std::lerp(measurer_.elapsed(), deadline_, finals_share);
    if (measurer_.tuning.num_trials > 0) {
      for (TaskSearch* search : searches()) search->hold_finals(end_of_finals);
    }
    std::vector<Participant*> order;
    for (Participant& graph : graphs_) order.push_back(&graph);
    std::ranges::stable_sort(order, std::greater(), &Participant::call_seconds);
    std::map<const TaskSearch*, Schedule> settled;
    double waiting = sum_over_graphs(seconds_to_confirm);
    Verdict total;
    for (Participant* graph : order) {
      const double share = std::min(seconds_to_confirm(*graph) / waiting, 1.0);
      waiting -= seconds_to_confirm(*graph);
      const Verdict verdict =
          confirm(*graph, measurer_, settled, std::lerp(measurer_.elapsed(), deadline_, share));
      total.before += graph->subject.calls * verdict.before;
      total.after += graph->subject.calls * verdict.after;
      total.noise = std::hypot(total.noise, graph->subject.calls * verdict.noise);
      measurer_.progress.layouts.push_back(verdict.layouts);
    }
    // The machine's speed has drifted since the baseline was taken, so only the ratio counts.
    const double scale = total.before > 0 ? measurer_.progress.before / total.before : 0;
    measurer_.progress.after = total.after == total.before ? measurer_.progress.before : scale * total.after;
    measurer_.progress.noise = scale * total.noise;
  }

  void refresh() {
    TuningProgress& progress = measurer_.progress;
    progress.tasks.clear();
    double estimate = 0;
    for (const TaskSearch* search : searches()) {
      progress.tasks.push_back(search->summary());
      estimate += search->estimated_seconds();
    }
    if (progress.phase != "done" && apart_seconds_ > 0)
      progress.after = progress.before * estimate / apart_seconds_;

    const Tuning& tuning = measurer_.tuning;
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const double trials =
        std::min(real(tuning.num_trials), real(tuning.max_trials_per_task) * length(searches_));
    const double by_trials =
        (trials - real(progress.trials)) * progress.elapsed / real(std::max<int64_t>(progress.trials, 1)) +
        closing_seconds_;
    const double left = std::min(tuning.seconds - progress.elapsed,
                                 progress.phase == "searching" ? by_trials : deadline_ - progress.elapsed);
    progress.left = progress.phase == "done" ? 0 : std::max(left, 0.0);
  }

  Measurer measurer_;
  LearnedModel learned_;
  std::deque<Participant> graphs_;
  std::map<std::pair<Digest, int64_t>, TaskSearch> searches_;  // by task and range
  double apart_seconds_ = 0;                                   // of a call at the start, without pipelines
  double closing_seconds_ = 0;
  double deadline_ = HUGE_VAL;
};

}  // namespace

TuningProgress search(std::span<const Subject> subjects, const Tuning& tuning, Database& database,
                      const Report& report, const std::shared_ptr<Runner>& runner) {
  strategy_named(tuning.strategy);  // a bad name should fail before any time is spent
  if (subjects.empty()) return {"done"};
  return Tuner(tuning, database, report, runner).run(subjects);
}

}  // namespace strop
