// Tuning and its database, as strop._tuning and the command line need them.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "model.h"
#include "tune/database.h"
#include "tune/learned.h"
#include "tune/strategies.h"

namespace strop {
namespace {

/// Each of `graphs` is a model, the addresses of its weights, its inputs, and the names of its layers.
TuningProgress tune_graphs(const nb::list& graphs, const CompileOptions& options, const Tuning& tuning,
                           const nb::callable& report) {
  std::deque<Calls> calls;
  std::deque<std::vector<const void*>> weights;
  std::deque<Rehearsal> rehearsals;
  std::vector<Sample> samples;
  for (const nb::handle graph : graphs) {
    const auto& model = nb::cast<const Model&>(graph[0]);
    weights.push_back(pointers_at(nb::cast<std::vector<uintptr_t>>(graph[1])));
    calls.emplace_back(nb::list(nb::make_tuple(graph[2])));
    const auto layer_names = nb::cast<std::map<std::string, std::string>>(graph[3]);
    const WithoutGil released;
    for (Sample& sample :
         rehearsals.emplace_back(model.draft, weights.back(), calls.back().all, options, 1).samples()) {
      sample.layer_names = layer_names;
      samples.push_back(std::move(sample));
    }
  }
  const WithoutGil released;
  return tune(samples, options, tuning, callback_to(report));
}

void bind_settings(nb::module_& module) {
  nb::class_<Tuning>(module, "Tuning")
      .def(nb::init())
      .def_rw("seconds", &Tuning::seconds)
      .def_rw("num_trials", &Tuning::num_trials)
      .def_rw("max_trials_per_task", &Tuning::max_trials_per_task)
      .def_rw("early_stopping", &Tuning::early_stopping)
      .def_rw("strategy", &Tuning::strategy)
      .def_rw("seed", &Tuning::seed)
      .def_rw("number", &Tuning::number)
      .def_rw("repeat", &Tuning::repeat)
      .def_rw("min_repeat_ms", &Tuning::min_repeat_ms)
      .def_rw("cpu_flush", &Tuning::cpu_flush)
      .def_rw("cooldown_ms", &Tuning::cooldown_ms)
      .def_rw("timeout", &Tuning::timeout)
      .def_rw("xgboost", &Tuning::xgboost)
      .def_prop_rw(
          "graph_tuner", [](const Tuning& tuning) { return name_of(tuning.graph_tuner); },
          [](Tuning& tuning, std::string_view name) { tuning.graph_tuner = solver_named(name); })
      .def_prop_rw(
          "layout", [](const Tuning& tuning) { return layout_name(tuning.layout); },
          [](Tuning& tuning, std::string_view name) {
            tuning.layout = layout_named(name).value_or(usual_layout);
          });
}

void bind_progress(nb::module_& module) {
  nb::class_<TaskSummary>(module, "TaskSummary")
      .def_ro("key", &TaskSummary::key)
      .def_ro("name", &TaskSummary::name)
      .def_prop_ro("origin", [](const TaskSummary& task) { return decoded(task.origin); })
      .def_prop_ro("layers", [](const TaskSummary& task) { return all_decoded(task.layers); })
      .def_ro("schedule", &TaskSummary::schedule)
      .def_ro("count", &TaskSummary::count)
      .def_ro("operations", &TaskSummary::operations)
      .def_prop_ro("sizes",
                   [](const TaskSummary& task) {
                     return task.range == 0
                                ? nb::none()
                                : nb::object(nb::make_tuple(first_in_range(task.range), task.range));
                   })
      .def_ro("tuned", &TaskSummary::tuned)
      .def_ro("trials", &TaskSummary::trials)
      .def_ro("seconds", &TaskSummary::seconds);
  nb::class_<LayoutReport>(module, "LayoutReport")
      .def_prop_ro("solver", [](const LayoutReport& report) { return name_of(report.solver); })
      .def_ro("optimal", &LayoutReport::optimal)
      .def_ro("solving_seconds", &LayoutReport::solving_seconds)
      .def_ro("changed", &LayoutReport::changed)
      .def_ro("conversions", &LayoutReport::conversions)
      .def_ro("estimated_saving", &LayoutReport::estimated_saving)
      .def_ro("measured_saving", &LayoutReport::measured_saving)
      .def_ro("adopted", &LayoutReport::adopted);
  nb::class_<TuningProgress>(module, "TuningProgress")
      .def_ro("phase", &TuningProgress::phase)
      .def_ro("elapsed", &TuningProgress::elapsed)
      .def_ro("left", &TuningProgress::left)
      .def_ro("trials", &TuningProgress::trials)
      .def_ro("twins", &TuningProgress::twins)
      .def_ro("failures", &TuningProgress::failures)
      .def_ro("before", &TuningProgress::before)
      .def_ro("after", &TuningProgress::after)
      .def_ro("noise", &TuningProgress::noise)
      .def_ro("peak", &TuningProgress::peak)
      .def_ro("learned", &TuningProgress::learned)
      .def_ro("spent", &TuningProgress::spent)
      .def_ro("tasks", &TuningProgress::tasks, nb::rv_policy::copy)
      .def_ro("layouts", &TuningProgress::layouts, nb::rv_policy::copy);
}

/// Whether that processor could use it, with some target and number of threads.
bool is_from(const Record& record, const std::string& processor) {
  return record.machine.processor == processor && record.machine.generator == generator_version;
}

/// With `foreign`, records that this processor could not use go too. Returns how many there were, and how
/// many are left.
nb::tuple prune(Database& database, int keep, bool foreign) {
  size_t before = 0;
  size_t after = 0;
  database.rewrite([&](const std::vector<Record>& records) {
    std::vector<Record> own;
    std::vector<Record> others;
    std::ranges::partition_copy(records, std::back_inserter(own), std::back_inserter(others),
                                [](const Record& record) { return is_from(record, processor_name()); });
    own = pruned(own, keep);
    if (!foreign) std::ranges::copy(others, std::back_inserter(own));
    before = records.size();
    after = own.size();
    return own;
  });
  return nb::make_tuple(before, after);
}

void bind_database(nb::module_& module) {
  nb::class_<Record>(module, "Record").def("json", &to_json_line).def("is_from", &is_from);
  nb::class_<Database>(module, "Database")
      .def("__init__",
           [](Database* place, const nb::bytes& path, bool writes) {
             const std::string file = bytes_in(path);
             const WithoutGil released;
             new (place) Database(file, writes ? Database::Access::write : Database::Access::read);
           })
      .def("all", &Database::all, Unlocked())
      .def(
          "add", [](Database& database, const std::vector<Record>& records) { return database.add(records); },
          Unlocked())
      .def("prune", &prune);
  module.def("database_file", [](const nb::bytes& path) { return as_bytes(database_file(bytes_in(path))); });
  module.def("require_writable", [](const nb::bytes& path) {
    const std::string file = bytes_in(path);
    const WithoutGil released;
    require_writable(file);
  });
  module.def("parse_records", &parse_json_lines, Unlocked());
  module.def("rank_correlations", [](const std::vector<Record>& records, const std::string& xgboost) {
    nb::list rows;
    for (const auto& [task, schedules, analytic, learned] : correlations_on_unseen_shapes(records, xgboost))
      rows.append(nb::make_tuple(task, schedules, analytic, learned));
    return rows;
  });
}

}  // namespace

void bind_tuning(nb::module_& module) {
  bind_settings(module);
  bind_progress(module);
  bind_database(module);
  module.def("tune", &tune_graphs);
}

}  // namespace strop
