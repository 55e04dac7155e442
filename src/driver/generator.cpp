#include "driver/generator.h"

#include <atomic>
#include <future>

#include "base/error.h"
#include "codegen/llvm_text.h"
#include "codegen/machine_code.h"
#include "kernel/algorithms.h"
#include "lower/lower.h"

namespace strop {
namespace {

void for_each_on_all_cores(int count, const std::function<void(int)>& job) {
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < count; i = next++) job(i);
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < std::min(count, available_cores()); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

Generator::Generator(const Graph& graph, const std::vector<Group>& groups, const std::vector<Task>& tasks,
                     Target target, CodeCache cache)
    : graph_(graph), groups_(groups), tasks_(tasks), target_(std::move(target)), cache_(std::move(cache)) {}

Generator::Generated Generator::generate(const Group& group, const Schedule& schedule) const {
  const Implementation implementation = implement(group, schedule, target_);
  Generated result{{implementation.buffers, {}}, {}};
  for (const Kernel& kernel : implementation.kernels) {
    const LoweredKernel lowered = lower(kernel, implementation.buffers, target_);
    const std::string text = llvm_text(lowered.function, target_);
    const Digest key = CodeCache::key_of(text);
    std::optional<std::string> object = cache_.find(key);
    if (!object) object = result.new_objects.emplace_back(key, object_code(text)).second;
    result.built.kernels.push_back({std::make_shared<const LoadedCode>(*object),
                                    arguments_of(kernel, implementation.buffers), lowered.tasks,
                                    lowered.scratch_bytes, kernel.prepares});
  }
  return result;
}

Plan Generator::plan(const std::vector<Schedule>& schedules) {
  std::vector<Generated*> entries;
  for (size_t task = 0; task < tasks_.size(); ++task)
    entries.push_back(&generated_[{task, to_string(schedules[task])}]);
  for_each_on_all_cores(length(tasks_), [&](int task) {
    if (entries[task]->built.kernels.empty())
      *entries[task] = generate(groups_[tasks_[task].groups[0]], schedules[task]);
  });
  std::vector<const BuiltGroup*> built(groups_.size());
  for (size_t task = 0; task < tasks_.size(); ++task) {
    for (const int group : tasks_[task].groups) built[group] = &entries[task]->built;
  }
  return link(graph_, groups_, built, target_.threads);
}

void Generator::keep(const std::vector<Schedule>& schedules) {
  try {
    for (size_t task = 0; task < tasks_.size(); ++task) {
      for (const auto& [key, object] : generated_.at({task, to_string(schedules[task])}).new_objects)
        cache_.store(key, object);
    }
  } catch (const Error& error) {
    warn(fmt::format("the generated code is not cached, so the next start compiles again: {}", error.what()));
  }
}

bool Generator::used_llvm() const {
  return std::ranges::any_of(generated_, [](const auto& entry) { return !entry.second.new_objects.empty(); });
}

}  // namespace strop
