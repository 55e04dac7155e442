// Tuning, which takes the first half of the pipeline and meets the second only in the database.

#include "driver/compile.h"
#include "driver/optimise.h"
#include "tune/decisions.h"
#include "tune/search.h"

namespace strop {
namespace {

Subject subject_of(const Sample& sample, const CompileOptions& options, Database& database) {
  const Target target = target_of(options);
  Graph optimised = optimise(*sample.graph, options.opt_level, target, options.lowering, options.scales);
  Fused model = fuse(std::move(optimised), options.opt_level, target);
  for (Group& group : model.groups) {
    for (std::string& layer : group.layers) {
      if (sample.layer_names.contains(layer)) layer = sample.layer_names.at(layer);
    }
  }
  std::vector<Choice> choices = choose_schedules(model, &database);
  return {std::move(model), std::move(choices), sample.weights, sample.inputs, options.team, sample.calls};
}

TuningProgress tune_into(Database& database, std::span<const Sample> samples, const CompileOptions& options,
                         const Tuning& tuning, const Report& report) {
  const Stopwatch watch;
  std::vector<Subject> subjects;
  for (const Sample& sample : samples) {
    const Subject& subject = subjects.emplace_back(subject_of(sample, options, database));
    // A solver that would give up at the end should say so now.
    if (tuning.graph_tuner == Solver::dp)
      solve_layouts(subject.model, analytic_prices(subject.model), Solver::dp);
  }
  Tuning rest = tuning;
  rest.seconds -= 2 * watch.elapsed();  // the next compilation does the same again
  return search(subjects, rest, database, report, options.runner);
}

}  // namespace

void require_writable(const std::string& database) {
  if (!database.empty()) const Database opened(database, Database::Access::write);
}

TuningProgress tune(std::span<const Sample> samples, const CompileOptions& options, const Tuning& tuning,
                    const Report& report) {
  require_measurable(options);
  try {
    Database database(options.database, Database::Access::write);
    return folding_scales_if_possible(options, [&](const CompileOptions& own) {
      return tune_into(database, samples, own, tuning, report);
    });
  } catch (const DatabaseError& error) {
    if (!options.database.empty()) throw;
    warn(fmt::format("{}; tuning has stopped, since it cannot store its results", error.what()));
    return {"done"};
  }
}

}  // namespace strop
