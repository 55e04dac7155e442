#pragma once

#include "schedule/task.h"
#include "tune/database.h"

// What tuning decided, as records: a schedule for each task in the usual layouts, and for a model, the
// schedules of its groups that have other layouts.

namespace strop {

/// Gives the tasks their stored schedules, and returns each group's choice. Layouts are as they were stored
/// for this model, or else as the graph tuner chooses them on analytic costs. `database` may be null.
std::vector<Choice> choose_schedules(Fused& model, Database* database);

/// Records the choices that have other layouts than the usual. `seconds` are those of a call.
void store_layouts(const Fused& model, const std::vector<Choice>& choices, double seconds,
                   Database& database);

/// The record's schedule, unless it does not apply to the task.
std::optional<Schedule> schedule_in(const Record& record, const Task& task, const Setting& setting);

}  // namespace strop
