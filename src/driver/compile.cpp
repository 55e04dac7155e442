#include "driver/compile.h"

#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "codegen/gpu_object.h"
#include "codegen/machine_code.h"
#include "device/choice.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "kernel/denormals.h"
#include "passes/passes.h"
#include "plan/layouts.h"
#include "runtime/float_mode.h"
#include "tune/decisions.h"
#include "tune/search.h"

namespace strop {
namespace {

/// Memory peaks once such weights are prepared, and the 30 MB that compiling took should not add to that.
constexpr int64_t large_model_bytes = 128 << 20;

/// A graph on its way through the passes. It is printed to stderr whenever it has changed, if STROP_DUMP_IR
/// is 1.
class Passes {
 public:
  explicit Passes(const Graph& start) : graph(remove_dead_nodes(start)) { dump("import"); }

  void run(std::string_view name, const std::function<Graph(const Graph&)>& pass) {
    graph = remove_dead_nodes(pass(graph));  // dead readers would count as readers in the next pass
    verify(graph);
    dump(name);
  }

  void simplify(int opt_level) {
    run("fold_constants", fold_constants);
    run("merge_duplicates", merge_duplicates);
    // These look at nodes as the operators made them, so they come before inlining.
    if (opt_level >= 1) run("absorb_reshapes", absorb_reshapes);
    if (opt_level >= 2) run("fold_affine_maps", fold_affine_maps);
  }

  Graph graph;

 private:
  void dump(std::string_view pass) {
    if (!is_set("STROP_DUMP_IR")) return;
    const std::string before = std::exchange(text_, to_string(graph));
    if (text_ != before) fmt::print(stderr, "# after {}\n{}\n", pass, text_);
  }

  std::string text_;
};

bool is_narrow(const Node& node) { return size_of(node.dtype) <= 2 && node.dtype != DType::boolean; }

bool outgrows_cache(const std::vector<Group>& groups, const Target& target) {
  double bytes = 0;
  for (const Group& group : groups) {
    const Workload work = workload_of(group);
    if (work.right_is_known) bytes += static_cast<double>(work.batch) * products_of(work, {}).weight_bytes();
  }
  return 2 * bytes > static_cast<double>(target.l3_bytes);
}

Fused fuse(const Graph& graph, const CompileOptions& options) {
  require(options.opt_level >= 0 && options.opt_level <= 3, "opt_level must be from 0 to 3, not {}",
          options.opt_level);
  const Target target = target_of(options);
  Fused model{optimise(graph, options.opt_level, target, options.lowering), {}, {}, {}};
  model.groups = form_groups(model.graph, options.opt_level >= 1 ? Fuse::yes : Fuse::no);
  const std::vector<Output> as_asked = model.graph.outputs;
  assign_layouts(model.graph, model.groups, options.opt_level >= 2);
  if (const std::set<int> apart = nodes_with_strided_rows(model.groups); !apart.empty()) {
    model.graph.outputs = as_asked;
    model.groups = form_groups(model.graph, Fuse::yes, apart);
    assign_layouts(model.graph, model.groups, options.opt_level >= 2);
  }
  choose_flushing(model.graph, model.groups);
  if (options.opt_level >= 2 && !target.gpu) find_channels(model.groups);
  model.setting = {target, options.opt_level, outgrows_cache(model.groups, target),
                   is_set("STROP_RANDOM_RANKING")};
  model.tasks = find_tasks(model.groups, model.setting);
  return model;
}

/// A database that cannot be read costs speed and not results, so it is no reason to fail.
std::vector<Choice> choose(Fused& model, const std::string& path) {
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

TuningProgress tune_into(Database& database, std::span<const Sample> samples, const CompileOptions& options,
                         const Tuning& tuning, const Report& report) {
  const Stopwatch watch;
  std::vector<Subject> subjects;
  for (const auto& [graph, weights, inputs, calls] : samples) {
    Subject& subject =
        subjects.emplace_back(Subject{fuse(*graph, options), {}, weights, inputs, options.team, calls});
    subject.choices = choose_schedules(subject.model, &database);
    // A solver that would give up at the end should say so now.
    if (tuning.graph_tuner == Solver::dp)
      solve_layouts(subject.model, analytic_prices(subject.model), Solver::dp);
  }
  Tuning rest = tuning;
  rest.seconds -= 2 * watch.elapsed();  // the next compilation does the same again
  return search(subjects, rest, database, report, options.runner);
}

}  // namespace

void require_writable(const std::string& database) {
  if (!database.empty()) const Database opened(database, Database::Access::write);
}

void require_measurable(const CompileOptions& options) {
  if (is_gpu_name(options.target) && !options.runner)
    within("tuning needs the device, or a runner that has it", [&] { find_gpu(options.target); });
  require<InputError>(can_run(options),
                      "tuning for {} must measure on such a processor: give a runner, as in ssh://user@host",
                      name_of(target_of(options)));
}

Target target_of(const CompileOptions& options) {
  if (is_gpu_name(options.target)) {
    const auto find_there = [gpu = options.runner ? options.runner->find_gpu(options.target)
                                                  : Gpu()](std::string_view) { return gpu; };
    Target target = options.runner ? make_gpu_target(options.target, options.runner->host(), find_there)
                                   : make_gpu_target(options.target);
    require_compiler_for(target.gpu.value_or(Gpu()));
    return target;
  }
  if (!options.runner) return make_target(options.target, options.threads);
  const Host& host = options.runner->host();
  Target target = make_target(options.target, options.threads, host);
  const std::string missing = missing_features(target.instructions(), host.features);
  require<InputError>(missing.empty(), "target {} needs {}, which the runner's {} lacks", name_of(target),
                      missing, host.processor);
  return target;
}

bool can_run(const CompileOptions& options) {
  if (options.runner) return true;
  const Target target = target_of(options);
  return target.gpu ? !target.gpu->name.empty() : runs_here(target);
}

CompileOptions for_this_machine(CompileOptions options) {
  const Target target = target_of(options);
  if (target.gpu) {
    options.target = "native";
  } else if (!runs_here(target) || options.runner) {
    options.target = (runs_here(target) ? "" : "emulated-") + name_of(target);
  }
  options.runner = nullptr;
  return options;
}

Graph simplify(const Graph& graph, int opt_level) {
  Passes passes(graph);
  passes.simplify(opt_level);
  return std::move(passes.graph);
}

Graph optimise(const Graph& graph, int opt_level, const Target& target, const Lowering& lowering) {
  Passes passes(graph);
  passes.simplify(opt_level);
  const bool lowers = lowering.precision != Precision::own;
  if (lowers) {
    passes.run("lower_precision",
               [&](const Graph& before) { return lower_precision(before, lowering, target); });
    passes.run("fold_constants", fold_constants);
    passes.run("merge_duplicates", merge_duplicates);
  }
  const bool has_narrow_types = lowers || std::ranges::any_of(passes.graph.nodes, is_narrow);
  if (has_narrow_types) {
    passes.run("narrow_products", [&](const Graph& before) { return narrow_products(before, target); });
    passes.run("merge_duplicates", merge_duplicates);
  }
  // These two come after merging, which may make two outputs or two parts one node.
  passes.run("own_outputs", own_outputs);
  passes.run("place_parts", place_parts);
  passes.run("inline_nodes", [&](const Graph& before) {
    return inline_nodes(before, opt_level >= 1 ? Inline::maps : Inline::views);
  });
  if (has_narrow_types && opt_level >= 2) passes.run("merge_scales", merge_scales);
  return std::move(passes.graph);
}

Compiled compile(const Graph& graph, std::span<const void* const> weights, const CompileOptions& options) {
  const FloatMode mode;
  Fused model = fuse(graph, options);
  std::vector<Choice> choices = choose(model, options.database);
  Compiled result;
  for (const Task& task : model.tasks) {
    const Group& first = model.groups[task.groups[0]];
    if (!first.prepares) result.tasks.push_back(summary_of(task, first, {}));
    for (const int group : options.choose ? task.groups : std::vector<int>())
      choices[group] = options.choose(model, task);
  }
  static_cast<Arrangement&>(result) = arrange(model, choices);

  CodeCache cache(cache_folder() + "/code");
  result.program = std::make_unique<Program>(Generator(model, cache).plan(result));
  result.from_cache = cache.new_objects() == 0;
  cache.save_new_objects();
  cache.forget_new_objects();
  if (result.program->plan().prepared_bytes >= large_model_bytes) release_code_generator();
  result.program->prepare(weights, options.team, options.release_weights);
  if (options.runner) run_elsewhere(*result.program, RemoteModel::of(options.runner, *result.program));
  result.target = model.setting.target;
  result.graph = std::move(model.graph);
  return result;
}

TuningProgress tune(std::span<const Sample> samples, const CompileOptions& options, const Tuning& tuning,
                    const Report& report) {
  require_measurable(options);
  try {
    Database database(options.database, Database::Access::write);
    return tune_into(database, samples, options, tuning, report);
  } catch (const DatabaseError& error) {
    if (!options.database.empty()) throw;
    warn(fmt::format("{}; tuning has stopped, since it cannot store its results", error.what()));
    return {"done"};
  }
}

}  // namespace strop
