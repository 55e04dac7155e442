#pragma once

#include <map>

#include "driver/code_cache.h"
#include "plan/link.h"
#include "tune/task.h"

namespace strop {

/// Turns one model's tasks into machine code, on all cores, and remembers what it has made.
class Generator {
 public:
  Generator(const Graph& graph, const std::vector<Group>& groups, const std::vector<Task>& tasks,
            Target target, CodeCache cache);

  /// The whole model, with one schedule for each task.
  Plan plan(const std::vector<Schedule>& schedules);

  /// Writes the code of these schedules to the cache. Tuning's other candidates would only fill it up.
  void keep(const std::vector<Schedule>& schedules);

  /// Whether any kernel was missing from the cache.
  bool used_llvm() const;

 private:
  struct Generated {
    BuiltGroup built;
    std::vector<std::pair<Digest, std::string>> new_objects;
  };

  Generated generate(const Group& group, const Schedule& schedule) const;

  const Graph& graph_;
  const std::vector<Group>& groups_;
  const std::vector<Task>& tasks_;
  Target target_;
  CodeCache cache_;
  std::map<std::pair<size_t, std::string>, Generated> generated_;  // by task and schedule
};

}  // namespace strop
