#pragma once

#include "driver/compile_flow.h"
#include "schedule/traffic.h"

namespace strop {

/// The timelines of one call. Its groups are numbered through all of the model's programs.
struct Recording {
  struct Run {
    const Compiled* program = nullptr;
    int first_group = 0;
    Timeline timeline;
  };
  int groups = 0;  ///< in all programs
  std::vector<Run> runs;
  std::shared_ptr<const void> owner{};  ///< of the programs
};

/// What a group did in a call, over all its runs.
struct GroupWork {
  int64_t runs = 0;
  double operations = 0;  ///< as the model states them
  double executed = 0;    ///< as the algorithm does them
  Traffic traffic;
  /// As in its first run, since each range of sizes may have its own schedule.
  std::string kind;
  std::string schedule;
  std::string algorithm;
  std::string layout;
};

/// One thread's share of one kernel.
struct Event {
  int group = 0;
  int thread = 0;
  double start = 0;  ///< on the steady clock
  double seconds = 0;
  int64_t work_items = 0;
};

/// Makes one call. The flow must outlive the result.
Recording record(const CompiledFlow& compiled, std::span<const Argument> arguments, Caller caller);

std::vector<double> seconds_by_group(const Recording& recording);
std::vector<GroupWork> work_by_group(const Recording& recording);

/// The call's first ones, if there are more than `most`.
std::vector<Event> events_in(const Recording& recording, size_t most);

}  // namespace strop
