// Compiled flows, and the models that PyTorch's graphs become on the way there.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "base/files.h"
#include "base/text.h"
#include "codegen/code_cache.h"
#include "driver/explain.h"
#include "driver/profile.h"
#include "import/aten/importer.h"
#include "ir/text.h"
#include "model.h"
#include "passes/passes.h"
#include "runtime/prepare.h"

namespace strop {
namespace {

int64_t weight_bytes_of(const CompiledFlow& compiled) {
  int64_t bytes = 0;
  for (const Program* program : compiled.programs()) bytes += kept_bytes(program->plan());
  return bytes;
}

std::vector<TaskSummary> tasks_of(const CompiledFlow& compiled) {
  std::vector<TaskSummary> tasks;
  for (const Compiled& segment : compiled.segments)
    std::ranges::copy(segment.tasks, std::back_inserter(tasks));
  return tasks;
}

std::vector<GroupSummary> groups_of(const CompiledFlow& compiled) {
  std::vector<GroupSummary> groups;
  for (const Compiled& segment : compiled.segments)
    std::ranges::copy(summarise(segment), std::back_inserter(groups));
  return groups;
}

/// The groups are numbered through all segments.
nb::object group_source(const CompiledFlow& compiled, int group, const std::string& level) {
  size_t segment = 0;
  while (group >= length(compiled.segments.at(segment).groups))
    group -= length(compiled.segments[segment++].groups);
  return decoded(source_of(compiled.segments[segment], group, level));
}

nb::list outline_of(const CompiledFlow& compiled) {
  nb::list lines;
  for (const auto& [depth, origin, summary, is_dynamic] : outline(compiled))
    lines.append(nb::make_tuple(depth, decoded(origin), decoded(summary), is_dynamic));
  return lines;
}

std::vector<uintptr_t> borrowed_weights(const CompiledFlow& compiled) {
  std::vector<uintptr_t> addresses;
  for (const Program* program : compiled.programs()) {
    for (const void* weight : program->borrowed_weights())
      addresses.push_back(std::bit_cast<uintptr_t>(weight));
  }
  return addresses;
}

void run(CompiledFlow& compiled, const nb::list& inputs, const nb::callable& allocate, bool openmp) {
  const Arguments arguments(inputs);
  const Caller caller = caller_of(allocate, nb::none(), openmp);
  const WithoutGil released;
  compiled.runner->run(arguments.all, caller);
}

Recording record_call(CompiledFlow& compiled, const nb::list& inputs, const nb::callable& allocate,
                      bool openmp) {
  const Arguments arguments(inputs);
  const Caller caller = caller_of(allocate, nb::none(), openmp);
  const WithoutGil released;
  return record(compiled, arguments.all, caller);
}

/// `allocate` takes the workspace's bytes.
void prepare_on_device(CompiledFlow& compiled, const std::vector<uintptr_t>& weights,
                       const nb::callable& allocate, uintptr_t stream) {
  const auto allocate_workspace = [&allocate](int64_t bytes) {
    const WithGil gil;
    return pointer_at(nb::cast<uintptr_t>(call(allocate, bytes)));
  };
  const DeviceCaller caller{pointer_at(stream), allocate_workspace, {}};
  const WithoutGil released;
  compiled.segments.at(0).program->prepare_on_device(pointers_at(weights), &caller);
}

void prepare(CompiledFlow& compiled, const std::vector<uintptr_t>& weights) {
  for (const Compiled& segment : compiled.segments)
    segment.program->prepare(pointers_at(weights), Team::openmp);
}

void bind_compiled(nb::module_& module) {
  using Self = const CompiledFlow&;
  nb::class_<CompiledFlow>(module, "CompiledFlow")
      .def_prop_ro("isa", [](Self c) { return name_of(c.target); })
      .def_prop_ro("threads", [](Self c) { return c.target.threads; })
      .def_prop_ro(
          "tuning", [](Self c) { return c.tuning; }, nb::rv_policy::move)
      .def_prop_ro("weight_bytes", &weight_bytes_of)
      .def_prop_ro("tasks", &tasks_of, nb::rv_policy::move)
      .def_prop_ro("from_cache", &CompiledFlow::from_cache)
      .def_prop_ro("may_replace", [](Self c) { return c.segments.at(0).program->plan().may_replace; })
      .def_ro("output_orders", &CompiledFlow::output_orders)
      .def("groups", &groups_of)
      .def("source",
           [](Self c, const std::string& level) {
             return decoded(
                 join(c.segments, [&](const Compiled& segment) { return source_of(segment, level); }, "\n"));
           })
      .def("group_source", &group_source)
      .def("outline", &outline_of)
      .def("borrowed_weights", &borrowed_weights)
      .def("share_workspace", [](CompiledFlow& c) { c.runner->share_workspace(); })
      .def("run", &run)
      .def("prepare_on_device", &prepare_on_device)
      .def("record", &record_call, nb::keep_alive<0, 1>())
      .def("prepare", &prepare, Unlocked())
      .def(
          "with_weights",
          [](Self c, const std::vector<uintptr_t>& weights, const CompileOptions& options) {
            return with_other_weights(c, pointers_at(weights), options);
          },
          Unlocked());
}

/// The name, element type and order in memory of each input.
nb::list describe_inputs(const Model& model) {
  nb::list list;
  for (const int id : model.draft.flow.main.parameters) {
    const Node& node = model.draft.graph.nodes[id];
    list.append(nb::make_tuple(node.name, name_of(node.dtype), node.order));
  }
  return list;
}

nb::list describe_outputs(const Model& model) {
  nb::list list;
  for (const Output& output : model.draft.graph.outputs)
    list.append(nb::make_tuple(output.name, name_of(model.draft.graph.nodes[output.node].dtype)));
  return list;
}

nb::object text_of(const Model& model) {
  const auto text = [](const Graph& graph) { return to_string(remove_dead_nodes(graph)); };
  return decoded(join(cut_segments(model.draft).graphs, text, "\n"));
}

void bind_models(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("inputs", &describe_inputs)
      .def("outputs", &describe_outputs)
      .def("text", &text_of)
      .def(
          "compile",
          [](const Model& model, const std::vector<uintptr_t>& weights, const CompileOptions& options) {
            return compile_flow(model.draft, pointers_at(weights), options);
          },
          Unlocked());
  module.def(
      "import_aten", [](std::string_view json) { return Model{aten::import_graph(json)}; }, Unlocked());
  module.def(
      "parse_graph", [](std::string_view text) { return Model{draft_of(parse_graph(text))}; }, Unlocked());
  module.def("aten_operators", &aten::operator_names);
  module.def("aten_refusals", [](std::string_view json) {
    std::map<std::string, std::pair<std::string, std::string>> reasons;
    for (const auto& [node, op, reason] : aten::find_refusals(json)) reasons.try_emplace(node, op, reason);
    return reasons;
  });
}

/// Traced graphs are kept as code is, in a folder of their own.
void bind_graph_cache(nb::module_& module) {
  module.def("find_graph", [](const std::string& key) {
    const std::optional<std::string> data = CodeCache(cache_folder() + "/graphs").find(key);
    return data ? nb::object(as_bytes(*data)) : nb::none();
  });
  module.def("store_graph", [](const std::string& key, const nb::bytes& data) {
    CodeCache cache(cache_folder() + "/graphs");
    cache.add(key, bytes_in(data));
    const WithoutGil released;
    cache.save_new_objects();
  });
}

}  // namespace

void bind_flows(nb::module_& module) {
  bind_compiled(module);
  bind_models(module);
  bind_graph_cache(module);
}

}  // namespace strop
