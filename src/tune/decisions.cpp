#include "tune/decisions.h"

#include <ranges>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "plan/graph_tuner.h"
#include "plan/tile_fusion.h"

namespace strop {
namespace {

constexpr std::string_view all_usual = "usual";

/// The key of a model's layouts and pipelines covers its groups, and which tensors they share. Nodes are
/// numbered afresh, since importers differ.
std::string key_of(const Fused& model) {
  Digest key;
  std::map<int, int> homes;
  const std::vector<const Task*> tasks = tasks_by_group(model);
  for (size_t group = 0; group < tasks.size(); ++group) {
    key = key.then(tasks[group]->key);
    for (const GroupTensor& tensor : model.groups[group].tensors)
      key = key.then(homes.try_emplace(tensor.home.node, length(homes)).first->second);
  }
  return key.hex();
}

bool has_layouts_to_choose(const Fused& model) {
  return std::ranges::any_of(model.groups, [](const Group& group) {
    return std::ranges::any_of(group.tensors, &GroupTensor::has_channels);
  });
}

/// From "3: SCHEDULE; 7: SCHEDULE", as `store_layouts` writes it. Nothing if any of that does not apply.
std::optional<std::vector<Choice>> choices_in(const Record& record, const Fused& model) {
  std::vector<Choice> choices = usual_choices(model);
  const std::vector<const Task*> tasks = tasks_by_group(model);
  std::istringstream entries(record.schedule == all_usual ? "" : record.schedule);
  while (!entries.eof() && entries.peek() != EOF) {
    size_t group = 0;
    char colon = 0;
    Record entry;
    std::getline(entries >> group >> colon >> std::ws, entry.schedule, ';');
    if (!entries || colon != ':' || group >= tasks.size()) return std::nullopt;
    const std::optional<Schedule> schedule = schedule_in(entry, *tasks[group], model.setting);
    if (!schedule) return std::nullopt;
    choices[group] = {*schedule,
                      schedule->layouts == LayoutPair() ? choices[group].by_range : Choice().by_range, true};
  }
  return choices;
}

/// Records come in order of time, so the latest that applies is the one that stays.
void use_winners(Fused& model, Database& database) {
  const Machine machine = machine_of(model.setting.target);
  for (Task& task : model.tasks) {
    const bool is_free = range_at(model.groups[task.groups[0]], {}) != 0;
    for (const Record& record : database.decisions(task.key.hex(), machine)) {
      const std::optional<Schedule> schedule = schedule_in(record, task, model.setting);
      if (schedule && is_local(*schedule) && is_free == is_range(record.range))
        task.choice = with_winner(task.choice, task, is_free ? record.range : 0, *schedule);
    }
  }
}

/// For a target that has no processor at hand: takes the one that tuned these kernels last. Its cache is not
/// known, and so neither is whether its weights were cold.
void adopt_processor(Fused& model, Database& database) {
  Record latest;
  const Setting own = model.setting;
  for (const bool is_cold : {own.cold_weights, !own.cold_weights}) {
    Setting setting = own;
    setting.cold_weights = is_cold;
    for (const Task& task : model.tasks) {
      const std::optional<Record> found = database.latest_decision_anywhere(
          task_key(model.groups[task.groups[0]], setting).hex(), machine_of(own.target));
      if (!found || found->time <= latest.time) continue;
      latest = *found;
      model.setting = setting;
      model.setting.target.processor = found->machine.processor;
    }
  }
  if (model.setting.cold_weights != own.cold_weights) model.tasks = find_tasks(model.groups, model.setting);
}

}  // namespace

std::optional<Schedule> schedule_in(const Record& record, const Task& task, const Setting& setting) {
  const std::optional<Schedule> schedule = parse_schedule(record.schedule);
  return schedule && applies(*schedule, task.work, setting) ? schedule : std::nullopt;
}

std::vector<Choice> choose_schedules(Fused& model, Database* database) {
  if (database != nullptr) {
    if (model.setting.target.processor.empty()) adopt_processor(model, *database);
    use_winners(model, *database);
  }
  const std::vector<Record> stored =
      database != nullptr ? database->decisions(key_of(model), machine_of(model.setting.target))
                          : std::vector<Record>();
  for (const Record& record : stored | std::views::reverse) {
    if (const auto choices = choices_in(record, model)) return *choices;
  }
  std::vector<Choice> choices = usual_choices(model);
  if (has_layouts_to_choose(model))
    choices =
        with_layouts(choices, solve_layouts(model, analytic_prices(model), Solver::automatic).schedules);
  return with_pipelines(model, choices);
}

void store_layouts(const Fused& model, const std::vector<Choice>& choices, double seconds,
                   Database& database) {
  std::vector<std::string> entries;
  for (size_t group = 0; group < choices.size(); ++group) {
    const Schedule& schedule = choices[group].schedule;
    if (!is_local(schedule)) entries.push_back(fmt::format("{}: {}", group, to_string(schedule)));
  }
  // Without a record, the analytic model would choose the pipelines.
  if (entries.empty() && !has_layouts_to_choose(model) && with_pipelines(model, choices) == choices &&
      database.decisions(key_of(model), machine_of(model.setting.target)).empty())
    return;
  database.append(
      {key_of(model), 0, machine_of(model.setting.target),
       fmt::format("layouts of {} kernels", std::ranges::count(model.groups, false, &Group::prepares)),
       entries.empty() ? std::string(all_usual) : joined(entries, "; "), Outcome::chosen, seconds});
}

}  // namespace strop
