#include "driver/compile.h"

#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "codegen/machine_code.h"
#include "driver/generator.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "plan/layouts.h"

namespace strop {
namespace {

/// Memory peaks once such weights are prepared, and the 30 MB that compiling took should not add to that.
constexpr int64_t large_model_bytes = 128 << 20;

/// Prints the graph to stderr whenever it has changed, if STROP_DUMP_IR is 1.
class GraphDump {
 public:
  void after(std::string_view pass, const Graph& graph) {
    const char* setting = std::getenv("STROP_DUMP_IR");
    if (setting == nullptr || setting == std::string_view() || setting == std::string_view("0")) return;
    const std::string before = std::exchange(text_, to_string(graph));
    if (text_ != before) fmt::print(stderr, "# after {}\n{}\n", pass, text_);
  }

 private:
  std::string text_;
};

bool outgrows_cache(const std::vector<Group>& groups, const Target& target) {
  double bytes = 0;
  for (const Group& group : groups) {
    const Workload work = workload_of(group);
    if (work.right_is_known)
      bytes += static_cast<double>(work.batch * work.depth * work.columns * size_of(DType::float32));
  }
  return 2 * bytes > static_cast<double>(target.l3_bytes);
}

/// A database that cannot be read costs speed and not results, so it is no reason to fail.
void use_stored_schedules(std::vector<Task>& tasks, const std::string& path, const Target& target) {
  if (std::error_code unreadable; !std::filesystem::exists(path, unreadable) && !unreadable) return;
  try {
    Database database(path, Database::Access::read, target);
    for (Task& task : tasks) {
      const std::optional<Schedule> stored = database.find(task);
      task.schedule = stored.value_or(task.schedule);
      task.tuned = stored.has_value();
    }
  } catch (const Error& error) {
    warn(fmt::format("{}; compiling without it", error.what()));
  }
}

std::string database_path(const CompileOptions& options) {
  return options.database.empty() ? cache_folder() + "/tuning.db" : options.database;
}

}  // namespace

std::unique_ptr<Database> open_for_tuning(const CompileOptions& options, const Target& target) {
  try {
    return std::make_unique<Database>(database_path(options), Database::Access::write, target);
  } catch (const Error& error) {
    throw InputError(error.what());  // the user's to mend, and no reason to fall back
  }
}

Target runnable_target(const std::string& name, int threads) {
  Target target = make_target(name, threads);
  require(runs_here(target), "target {} needs instructions that this processor lacks", target.isa);
  return target;
}

Graph optimise(Graph graph, int opt_level) {
  GraphDump dump;
  const auto run = [&](std::string_view name, const auto& pass) {
    graph = remove_dead_nodes(pass(graph));  // dead readers would count as readers in the next pass
    verify(graph);
    dump.after(name, graph);
  };
  graph = remove_dead_nodes(graph);
  dump.after("import", graph);
  run("fold_constants", fold_constants);
  run("merge_duplicates", merge_duplicates);
  // These look at nodes as the operators made them, so they come before inlining.
  if (opt_level >= 1) run("absorb_reshapes", absorb_reshapes);
  if (opt_level >= 2) run("fold_affine_maps", fold_affine_maps);
  // These two come after merging, which may make two outputs or two parts one node.
  run("own_outputs", own_outputs);
  run("place_parts", place_parts);
  run("inline_nodes", [&](const Graph& before) {
    return inline_nodes(before, opt_level >= 1 ? Inline::maps : Inline::views);
  });
  return graph;
}

Compiled compile(const Graph& graph, std::span<const void* const> weights, const CompileOptions& options) {
  require(options.opt_level >= 0 && options.opt_level <= 3, "opt_level must be from 0 to 3, not {}",
          options.opt_level);
  Compiled result;
  const Target& target = result.target = runnable_target(options.target, options.threads);
  const std::unique_ptr<Database> winners =
      options.tune_seconds > 0 ? open_for_tuning(options, target) : nullptr;

  result.graph = optimise(graph, options.opt_level);
  result.groups = form_groups(result.graph, options.opt_level >= 1 ? Fuse::yes : Fuse::no);
  assign_layouts(result.graph, result.groups, options.opt_level >= 2);

  std::vector<Task>& tasks = result.tasks =
      find_tasks(result.groups, {target, options.opt_level, outgrows_cache(result.groups, target)});
  use_stored_schedules(tasks, database_path(options), target);
  if (options.choose) {
    for (Task& task : tasks) task.schedule = options.choose(task);
  }

  Generator generator(result.graph, result.groups, tasks, target, CodeCache(cache_folder() + "/code"));
  const auto build = [&](const std::vector<Schedule>& schedules) {
    auto program = std::make_unique<Program>(generator.plan(schedules));
    if (!winners && program->plan().prepared_bytes >= large_model_bytes) release_code_generator();
    program->prepare(weights, options.team, options.release_weights);
    return program;
  };
  if (winners) {
    Bench bench(result.graph, options.examples, options.team);
    result.tuning = tune(tasks, bench, *winners, {options.tune_seconds, build, options.report});
  }
  result.program = build(schedules_of(tasks));
  generator.keep(schedules_of(tasks));
  result.from_cache = !generator.used_llvm();
  for (Task& task : tasks) task.ranked = {};
  return result;
}

}  // namespace strop
