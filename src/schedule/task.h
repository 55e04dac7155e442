#pragma once

#include <bit>
#include <map>

#include "schedule/space.h"

namespace strop {

/// How one group is computed.
struct Choice {
  Schedule schedule;
  /// By the limit of a range of the dynamic sizes (see `range_at`), schedules that take its place there. All
  /// share its packed weights.
  std::map<int64_t, Schedule> by_range{};
  bool tuned = false;  ///< it was measured, now or earlier

  auto operator<=>(const Choice&) const = default;
};

std::string to_string(const Choice& choice);
/// The same, but for a pipeline its tile and the schedule of each of its parts.
std::string schedule_text(const Group& group, const Choice& choice);

/// Groups that are equal, and so share their measurements.
struct Task {
  Digest key;
  Workload work;
  std::vector<int> groups;
  /// The analytic model's best for each way to pack weights, and its best of all first.
  std::vector<Schedule> leaders;
  Choice choice;  ///< in the usual layouts
};

/// A model whose groups and usual layouts are settled, and whose schedules are not.
struct Fused {
  Graph graph;
  std::vector<Group> groups;
  Setting setting;
  std::vector<Task> tasks;
};

/// The setting with the target that this group is scheduled for: see `target_for`.
Setting setting_for(const Group& group, Setting setting);

/// What a group's measurements are stored under.
Digest task_key(const Group& group, const Setting& setting);

/// One task for each distinct group, with the analytic model's first choice.
std::vector<Task> find_tasks(const std::vector<Group>& groups, const Setting& setting);

/// A task, as reports show it.
struct TaskSummary {
  std::string key;
  std::string name;
  std::string origin;
  std::vector<std::string> layers;  ///< of its first group
  std::string schedule;
  int count = 0;          ///< of its groups
  double operations = 0;  ///< of one kernel, as is the time
  int64_t range = 0;      ///< as `range_at` gives it
  bool tuned = false;
  int64_t trials = 0;  ///< in this run
  double seconds = 0;
};

/// At these sizes, or else at their hints.
TaskSummary summary_of(const Task& task, const Group& group, std::span<const int64_t> sizes);

std::vector<const Task*> tasks_by_group(const Fused& model);

/// For each group, the choice of its task.
std::vector<Choice> usual_choices(const Fused& model);

/// The product of the group's dynamic sizes.
Sym dynamic_volume(const Group& group);

/// A range has the volumes above a quarter of its limit, up to that. Returns the limit, or 0 if no size is
/// dynamic.
int64_t range_at(const Group& group, std::span<const int64_t> sizes);
/// Whether `range_at` can give this limit, which is a power of four.
inline bool is_range(int64_t limit) {
  return limit > 0 && limit <= 4 * largest_size && std::has_single_bit<uint64_t>(limit) &&
         std::countr_zero<uint64_t>(limit) % 2 == 0;
}
inline int64_t first_in_range(int64_t limit) { return limit / 4 + 1; }

/// With the algorithm, these decide how weights are packed.
constexpr std::array<Field, 4> packing_fields{
    field<&GemmBlocking::tile_vectors>, field<&GemmBlocking::fixed_point>,
    field<&WinogradSchedule::winograd_tile>, field<&GpuTile::tensor_cores>};

/// Whether the two schedules can share one copy of the packed weights.
bool pack_alike(const Schedule& a, const Schedule& b, const Workload& work);

/// `choice`, with a measured schedule for one range, or for all if that is 0. Other ranges keep theirs if
/// they pack alike.
Choice with_winner(Choice choice, const Task& task, int64_t range, const Schedule& winner);

}  // namespace strop
