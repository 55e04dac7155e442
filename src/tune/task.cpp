#include "tune/task.h"

#include <bit>
#include <map>

#include "base/error.h"

namespace strop {
namespace {

/// A schedule that was tuned for 100 tokens serves 128 too, but not 1,000.
std::string hint_classes(const Group& group) {
  std::map<int, uint64_t> classes;
  for (const GroupTensor& tensor : group.tensors) {
    for (const Sym& size : tensor.shape) {
      visit_variables(
          size, [&](const Var& variable) { classes[variable.id] = std::bit_ceil<uint64_t>(variable.hint); });
    }
  }
  std::string text;
  for (const auto& [id, limit] : classes) text += fmt::format("s{} is up to about {}\n", id, limit);
  return text;
}

}  // namespace

std::vector<Task> find_tasks(const std::vector<Group>& groups, const Setting& setting) {
  std::vector<Task> tasks;
  std::map<std::string, size_t> positions;
  for (int i = 0; i < length(groups); ++i) {
    const auto [entry, is_new] =
        positions.try_emplace(to_string(groups[i]) + hint_classes(groups[i]), tasks.size());
    if (is_new) {
      Task& task = tasks.emplace_back();
      task.description = entry->first;
      task.work = workload_of(groups[i]);
      task.ranked = ranked_schedules(task.work, setting);
      task.schedule = task.ranked.front();
    }
    tasks[entry->second].groups.push_back(i);
  }
  return tasks;
}

std::vector<Schedule> schedules_of(const std::vector<Task>& tasks) {
  std::vector<Schedule> schedules;
  schedules.reserve(tasks.size());
  for (const Task& task : tasks) schedules.push_back(task.schedule);
  return schedules;
}

}  // namespace strop
