#include "driver/compile.h"

#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "codegen/generator.h"
#include "codegen/machine_code.h"
#include "driver/optimise.h"
#include "kernel/denormals.h"
#include "kernel/visible_rounding.h"
#include "plan/layouts.h"
#include "remote/remote_model.h"
#include "runtime/float_mode.h"
#include "tune/decisions.h"

namespace strop {
namespace {

/// Memory peaks once such weights are prepared, and the 30 MB that compiling took should not add to that.
constexpr int64_t large_model_bytes = 128 << 20;

/// A larger L3 is a server's, and as far from a core as memory is: on Emerald Rapids one reads 24 GB/s from
/// it, and 19 from memory.
constexpr int64_t largest_near_cache = 32 << 20;

/// Whether the weights would fill over half of L3, and so come from memory on every call.
bool outgrows_cache(const std::vector<Group>& groups, const Target& target) {
  double bytes = 0;
  for (const Group& group : groups) {
    const Workload work = workload_of(group);
    if (work.b_is_constant) bytes += static_cast<double>(work.batch) * products_of(work, {}).weight_bytes();
  }
  return 2 * bytes > static_cast<double>(std::min(target.l3_bytes, largest_near_cache));
}

/// A database that cannot be read costs speed and not results, so it is no reason to fail.
std::vector<Choice> choose_with_database(Fused& model, const std::string& path) {
  try {
    if (std::error_code unreadable; std::filesystem::exists(database_file(path), unreadable) || unreadable) {
      Database database(path, Database::Access::read);
      return choose_schedules(model, &database);
    }
  } catch (const DatabaseError& error) {
    warn(fmt::format("{}; compiling without it", error.what()));
  }
  return choose_schedules(model, nullptr);
}

std::vector<Choice> choose(Fused& model, const CompileOptions& options) {
  std::vector<Choice> choices = choose_with_database(model, options.database);
  if (!options.choose) return choices;
  for (const Task& task : model.tasks) {
    for (const int group : task.groups) choices[group] = options.choose(model, task);
  }
  return choices;
}

/// Without those that only prepare the weights.
std::vector<TaskSummary> summarise_tasks(const Fused& model) {
  std::vector<TaskSummary> summaries;
  for (const Task& task : model.tasks) {
    const Group& first = model.groups[task.groups[0]];
    if (!first.prepares) summaries.push_back(summary_of(task, first, {}));
  }
  return summaries;
}

Compiled run_pipeline(const Graph& graph, std::span<const void* const> weights,
                      const CompileOptions& options) {
  const FloatMode mode;
  const Target target = target_of(options);

  // Rewrite the graph, and fuse its nodes into groups.
  Graph optimised = optimise(graph, options.opt_level, target, options.lowering, options.scales);
  Fused model = fuse(std::move(optimised), options.opt_level, target);

  // Give each group a schedule, and add a conversion wherever two disagree on a layout.
  const std::vector<Choice> choices = choose(model, options);
  Arrangement arrangement = arrange(model, choices);

  // Turn each group into kernels, loop IR and machine code, and link those into a plan.
  CodeCache cache(cache_folder() + "/code");
  auto program = std::make_unique<Program>(Generator(model, cache).plan(arrangement));
  const bool from_cache = cache.new_objects() == 0;
  cache.save_new_objects();
  cache.forget_new_objects();
  if (program->plan().prepared_bytes >= large_model_bytes) release_code_generator();

  // Fold and pack the weights, with that code.
  program->prepare(weights, options.team, options.release_weights);
  if (options.runner) run_elsewhere(*program, RemoteModel::of(options.runner, *program));

  std::vector<TaskSummary> tasks = summarise_tasks(model);
  return {std::move(arrangement), std::move(program), model.setting.target,
          std::move(model.graph), std::move(tasks),   from_cache};
}

}  // namespace

Compiled compile(const Graph& graph, std::span<const void* const> weights, const CompileOptions& options) {
  return folding_scales_if_possible(
      options, [&](const CompileOptions& own) { return run_pipeline(graph, weights, own); });
}

Fused fuse(Graph graph, int opt_level, const Target& target) {
  const bool has_free_layouts = opt_level >= 2;
  const std::vector<Output> as_asked = graph.outputs;
  std::vector<Group> groups = form_groups(graph, opt_level >= 1 ? Fuse::yes : Fuse::no);
  assign_layouts(graph, groups, has_free_layouts);
  // Only the layouts show which groups would have to gather their rows. Start again, without those.
  if (const std::set<int> apart = nodes_with_strided_rows(groups); !apart.empty()) {
    graph.outputs = as_asked;
    groups = form_groups(graph, Fuse::yes, apart);
    assign_layouts(graph, groups, has_free_layouts);
  }
  choose_flushing(graph, groups);
  if (!target.gpu) mark_visible_rounding(graph, groups);
  if (has_free_layouts && !target.gpu) find_channels(groups);
  const Setting setting{target, opt_level, outgrows_cache(groups, target), is_set("STROP_RANDOM_RANKING")};
  std::vector<Task> tasks = find_tasks(groups, setting);
  return {std::move(graph), std::move(groups), setting, std::move(tasks)};
}

}  // namespace strop
