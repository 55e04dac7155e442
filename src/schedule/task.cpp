#include "schedule/task.h"

#include <fmt/core.h>

#include "base/text.h"
#include "kernel/algorithms.h"

namespace strop {
namespace {

/// Below this, another packed copy of a matrix costs too little to give up any speed for.
constexpr int64_t least_shared_weights = 1 << 15;
/// A typical sequence, which tiles of most heights divide.
constexpr int64_t rows_that_decide_packing = 120;

/// The best schedule for a matmul's weights if nothing were known of its rows. Every graph over those weights
/// packs them as that does, so the store holds them once. A loop's step never has a sequence for its rows,
/// and an LSTM lost 4% to such a packing.
std::optional<Schedule> usual_packing(const Group& group, Workload work, const Setting& setting) {
  const bool is_matmul = work.kind == Workload::Kind::contraction && work.taps == 1 &&
                         group.step == in_no_loop && group.tensors[group.result()].shape.size() <= 3;
  if (!is_matmul || !work.b_is_constant || setting.target.gpu || setting.random_ranking ||
      work.depth * work.columns < least_shared_weights) {
    return std::nullopt;
  }
  work.row_range = {rows_that_decide_packing, rows_that_decide_packing};
  work.fixed_rows = true;
  work.epilogue_cost = 0;
  work.read = work.written = {};
  work = work.with_rows(rows_that_decide_packing);
  work.a_bytes = work.rows * work.depth * int64_t{sizeof(float)};
  return ranked_schedules(work, {setting.target, setting.opt_level, true}).front();
}

std::vector<Schedule> leaders_of(const Group& group, const Workload& work, const Setting& setting) {
  std::vector<Schedule> leaders;
  for (const Schedule& schedule : ranked_schedules(work, setting)) {
    const auto is_alike = [&](const Schedule& leader) { return pack_alike(leader, schedule, work); };
    if (std::ranges::none_of(leaders, is_alike)) leaders.push_back(schedule);
  }
  if (const std::optional<Schedule> usual = usual_packing(group, work, setting)) {
    const auto alike =
        std::ranges::find_if(leaders, [&](const Schedule& x) { return pack_alike(x, *usual, work); });
    if (alike != leaders.end()) return {*alike};
  }
  return leaders;
}

}  // namespace

std::string to_string(const Choice& choice) {
  std::string text = to_string(choice.schedule);
  for (const auto& [limit, schedule] : choice.by_range)
    text += fmt::format("; sizes {} to {}: {}", first_in_range(limit), limit, to_string(schedule));
  return text;
}

std::string schedule_text(const Group& group, const Choice& choice) {
  if (group.parts.empty()) return to_string(choice);
  const auto [producers, band_axis, band, slab] = choice.schedule.fusion;
  return fmt::format(
      "pipeline band_axis={} band={} slab={}: {}", band_axis, band, slab,
      join(group.parts, [](const PipelinePart& part) { return to_string(part.schedule); }, " + "));
}

Setting setting_for(const Group& group, Setting setting) {
  setting.target = target_for(group, setting.target);
  return setting;
}

/// What wins among fewer algorithms, or with its weights in the cache, may lose elsewhere.
Digest task_key(const Group& group, const Setting& setting) {
  return digest_of(to_string(group)).then(setting.opt_level).then(setting.cold_weights ? 1 : 0);
}

std::vector<Task> find_tasks(const std::vector<Group>& groups, const Setting& setting) {
  std::vector<Task> tasks;
  std::map<Digest, size_t> positions;
  for (int i = 0; i < length(groups); ++i) {
    const Digest key = task_key(groups[i], setting);
    const auto [entry, is_new] = positions.try_emplace(key, tasks.size());
    if (is_new) {
      const Workload work = workload_of(groups[i]);
      const std::vector<Schedule> leaders = leaders_of(groups[i], work, setting_for(groups[i], setting));
      tasks.push_back(
          {.key = key, .work = work, .groups = {}, .leaders = leaders, .choice = {leaders.front()}});
    }
    tasks[entry->second].groups.push_back(i);
  }
  return tasks;
}

TaskSummary summary_of(const Task& task, const Group& group, std::span<const int64_t> sizes) {
  const Workload work = workload_of(group, sizes);
  const GroupTensor& result = group.tensors[group.result()];
  std::vector<int64_t> shape;
  for (const Sym& size : result.shape) shape.push_back(value_at(size, sizes));
  const int64_t range = range_at(group, sizes);
  const auto stored = task.choice.by_range.find(range);
  const bool has_range = stored != task.choice.by_range.end();
  return {.key = task.key.hex(),
          .name = fmt::format("{} into {}", kind_of(group, work), bracketed(shape)),
          .origin = group.origin,
          .layers = group.layers,
          .schedule = to_string(has_range ? stored->second : task.choice.schedule),
          .count = length(task.groups),
          .operations = work.operations,
          .range = range,
          .tuned = range == 0 ? task.choice.tuned : has_range};
}

std::vector<const Task*> tasks_by_group(const Fused& model) {
  std::vector<const Task*> tasks(model.groups.size());
  for (const Task& task : model.tasks) {
    for (const int group : task.groups) tasks[group] = &task;
  }
  return tasks;
}

std::vector<Choice> usual_choices(const Fused& model) {
  std::vector<Choice> choices(model.groups.size());
  for (const Task& task : model.tasks) {
    for (const int group : task.groups) choices[group] = task.choice;
  }
  return choices;
}

Sym dynamic_volume(const Group& group) {
  std::map<int, Var> sizes;
  for (const GroupTensor& tensor : group.tensors) {
    for (const Sym& size : tensor.shape)
      visit_variables(size, [&](const Var& variable) { sizes[variable.id] = variable; });
  }
  Sym volume = 1;
  // The cap keeps the product in range, however many sizes there are.
  for (const auto& [id, size] : sizes) volume = min(volume * size, largest_size);
  return volume;
}

int64_t range_at(const Group& group, std::span<const int64_t> sizes) {
  const Sym volume = dynamic_volume(group);
  if (volume.is_constant()) return 0;
  int64_t limit = 1;
  while (limit < value_at(volume, sizes)) limit *= 4;
  return limit;
}

bool pack_alike(const Schedule& a, const Schedule& b, const Workload& work) {
  const auto agree = [&](Field field) { return value_of(field, a) == value_of(field, b); };
  return !work.b_is_constant ||
         (a.algorithm.index() == b.algorithm.index() && std::ranges::all_of(packing_fields, agree));
}

Choice with_winner(Choice choice, const Task& task, int64_t range, const Schedule& winner) {
  if (range == 0) return {.schedule = winner, .tuned = true};
  const auto is_alike = [&](const Schedule& other) { return pack_alike(other, winner, task.work); };
  std::erase_if(choice.by_range, [&](const auto& entry) { return !is_alike(entry.second); });
  choice.by_range[range] = winner;
  const auto leader = std::ranges::find_if(task.leaders, is_alike);
  const Schedule elsewhere = leader != task.leaders.end() ? *leader : choice.by_range.rbegin()->second;
  return {.schedule = elsewhere, .by_range = choice.by_range, .tuned = true};
}

}  // namespace strop
