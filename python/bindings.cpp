// strop._core: the compiler and runtime as the Python package needs them. Tensors cross as addresses.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/atomic_write.h"
#include "base/error.h"
#include "base/escaping.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "base/version.h"
#include "device/choice.h"
#include "driver/calibration.h"
#include "driver/explain.h"
#include "driver/profile.h"
#include "import/aten/importer.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "runtime/faults.h"
#include "views.h"

namespace strop {
namespace {

using namespace nb::literals;

Compiled compile_model(const Model& model, const std::vector<uintptr_t>& weights,
                       const CompileOptions& options) {
  return compile(model.graph, pointers_at(weights), options);
}

void make_options(CompileOptions* place, const std::string& target, int threads, int opt_level,
                  const nb::bytes& database, bool openmp, std::string_view precision,
                  const Calibration* calibration, const std::shared_ptr<Runner>& runner) {
  Lowering lowering{precision_named(precision)};
  if (calibration != nullptr) lowering.recipe = calibration->recipe;
  new (place) CompileOptions{.target = target,
                             .threads = threads,
                             .opt_level = opt_level,
                             .database = bytes_in(database),
                             .team = team_of(openmp),
                             .lowering = lowering,
                             .runner = runner};
}

AllocateOutput allocator_from(const nb::callable& allocate) {
  return [&allocate](int number, std::span<const int64_t> shape) {
    const WithGil gil;
    return pointer_at(nb::cast<uintptr_t>(call(allocate, number, as_list(shape))));
  };
}

void run(Compiled& compiled, const nb::list& inputs, const nb::callable& allocate, bool openmp,
         Timeline* timeline) {
  thread_local Views views;
  const auto given = views.read(inputs, compiled.program->plan());
  const AllocateOutput allocate_output = allocator_from(allocate);
  const WithoutGil released;
  compiled.program->run(given, allocate_output, team_of(openmp), timeline);
}

/// `allocate` gives the workspace too, as output -1.
void run_on_device(Compiled& compiled, const nb::list& inputs, const nb::callable& allocate, uintptr_t stream,
                   std::vector<bool> is_on_host) {
  Views views;
  const auto given = views.read(inputs, compiled.program->plan());
  const AllocateOutput allocate_output = allocator_from(allocate);
  const DeviceCaller caller{pointer_at(stream),
                            [&](int64_t bytes) { return allocate_output(-1, std::array{bytes}); },
                            std::move(is_on_host)};
  const WithoutGil released;
  compiled.program->run_on_device(given, allocate_output, caller);
}

Recording record(Compiled& compiled, const nb::list& inputs, const nb::callable& allocate, bool openmp) {
  Recording recording{length(compiled.groups), {{&compiled, 0, {}}}};
  run(compiled, inputs, allocate, openmp, &recording.runs[0].timeline);
  return recording;
}

nb::object python_class(const char* name) { return nb::module_::import_("strop._errors").attr(name); }

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* name, const Error& error) {
    PyErr_SetObject(python_class(name).ptr(), decoded(error.what()).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Unsupported& error) {
    raise("UnsupportedError", error);
  } catch (const BadIndex& error) {
    raise("BadIndexError", error);
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const OutOfMemory& error) {
    raise("OutOfMemoryError", error);
  } catch (const Error& error) {
    raise("Error", error);
  } catch (const std::filesystem::filesystem_error& error) {
    raise("Error", Error(error.what()));
  } catch (const std::bad_alloc&) {
    raise("OutOfMemoryError", Error("out of memory"));
  }
}

void warn_in_python(const std::string& message) {
  const WithGil gil;
  call(nb::module_::import_("warnings").attr("warn"), decoded(message), python_class("StropWarning"));
}

/// Python handles signals only on its main thread, which is the process's first.
void run_signal_handlers() {
  if (syscall(SYS_gettid) != getpid()) return;
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) nb::raise_python_error();
}

/// Does now what the first error would otherwise do. A library's thread-local variables are allocated when a
/// thread first uses one, and the C library ends the process if that fails.
void prepare_for_lack_of_memory() {
  nb::module_::import_("strop._errors");
  poll_interrupt();                                                        // has one of this library's
  [[maybe_unused]] const volatile int count = std::uncaught_exceptions();  // and this of the C++ library's
}

void bind_machine(nb::module_& module) {
  module.def("native_isa", [] { return make_target("native", 1).isa; });
  module.def("is_gpu_name", [](const std::string& name) { return is_gpu_name(name); });
  module.def("describe_gpus", [](const std::string& kind) { return describe_gpus(kind); });
  module.def("borrow_openmp", &borrow_openmp);
  module.def("available_cores", &available_cores);
  module.def("cores_by_quota", [] { return cores_by_quota(); });
  module.def("processor_name", &processor_name);
  module.def("cache_folder", [] { return as_bytes(cache_folder()); });
  module.attr("__version__") = version();
  module.attr("built_with") = STROP_BUILT_WITH;
}

void bind_output(nb::module_& module) {
  module.def("write_atomically", [](const nb::bytes& path, const std::vector<nb::bytes>& parts) {
    const std::string name = bytes_in(path);
    std::vector<std::string_view> views;
    views.reserve(parts.size());
    for (const nb::bytes& part : parts) views.emplace_back(part.c_str(), part.size());
    const WithoutGil released;
    write_atomically(name, views, Owner::user);
  });
  module.def("is_stream", [](const nb::bytes& path) { return is_stream(bytes_in(path)); });
  module.def("for_terminal", [](const nb::bytes& text) { return for_terminal(bytes_in(text)); });
}

void bind_options_and_summaries(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("order", &Port::order)
      .def_prop_ro("dtype", [](const Port& port) { return name_of(port.dtype); });
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def("__init__", &make_options, "target"_a, "threads"_a, "opt_level"_a, "database"_a, "openmp"_a,
           "precision"_a, "calibration"_a.none(), "runner"_a.none())
      .def_prop_ro("target", [](const CompileOptions& options) { return name_of(target_of(options)); })
      .def_prop_ro("can_run", &can_run)
      .def("require_measurable", &require_measurable);
  nb::class_<GroupSummary>(module, "GroupSummary")
      .def_prop_ro("origin", [](const GroupSummary& summary) { return decoded(summary.origin); })
      .def_prop_ro("layers", [](const GroupSummary& summary) { return all_decoded(summary.layers); })
      .def_ro("kind", &GroupSummary::kind)
      .def_ro("result", &GroupSummary::result)
      .def_ro("schedule", &GroupSummary::schedule)
      .def_ro("operations", &GroupSummary::operations)
      .def_ro("multiply_adds", &GroupSummary::multiply_adds)
      .def_ro("precision", &GroupSummary::precision)
      .def_ro("tuned", &GroupSummary::tuned)
      .def_ro("prepares", &GroupSummary::prepares);
}

void bind_compiled(nb::module_& module) {
  nb::class_<Compiled>(module, "Compiled")
      .def_prop_ro(
          "outputs", [](const Compiled& c) { return c.program->plan().outputs; }, nb::rv_policy::move)
      .def_prop_ro("may_replace", [](const Compiled& c) { return c.program->plan().may_replace; })
      .def_prop_ro("weight_bytes", [](const Compiled& c) { return c.program->plan().prepared_bytes; })
      .def_prop_ro("isa", [](const Compiled& c) { return name_of(c.target); })
      .def_prop_ro("threads", [](const Compiled& c) { return c.target.threads; })
      .def_ro("tasks", &Compiled::tasks, nb::rv_policy::copy)
      .def_ro("from_cache", &Compiled::from_cache)
      .def("share_workspace", [](Compiled& c) { c.program->share_workspace(); })
      .def("groups", &summarise)
      .def("source", [](const Compiled& c, const std::string& level) { return decoded(source_of(c, level)); })
      .def("group_source", [](const Compiled& c, int group,
                              const std::string& level) { return decoded(source_of(c, group, level)); })
      .def("run_on_device", &run_on_device)
      .def("record", &record, nb::keep_alive<0, 1>())
      .def("run", [](Compiled& c, const nb::list& inputs, const nb::callable& allocate,
                     bool openmp) { run(c, inputs, allocate, openmp, nullptr); })
      .def(
          "prepare",
          [](Compiled& c, const std::vector<uintptr_t>& weights) {
            c.program->prepare(pointers_at(weights), Team::openmp);
          },
          Unlocked());
}

void bind_importers(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("inputs", &Model::describe_inputs)
      .def("text", [](const Model& model) { return decoded(to_string(remove_dead_nodes(model.graph))); })
      .def("compile", &compile_model, Unlocked());
  module.def(
      "import_aten", [](std::string_view json) { return Model{aten::import_graph(json)}; }, Unlocked());
  module.def("parse_graph", [](std::string_view text) { return Model{parse_graph(text)}; }, Unlocked());
  module.def("aten_operators", &aten::operator_names);
  module.def("aten_refusals", [](std::string_view json) {
    std::map<std::string, std::pair<std::string, std::string>> reasons;
    for (const auto& [node, op, reason] : aten::find_refusals(json)) reasons.try_emplace(node, op, reason);
    return reasons;
  });
}

/// NumPy's `ctypes.data` builds an object first, which shows in a decoder's step with its hundred tensors.
/// No format is asked for, since bfloat16 has none.
uintptr_t address_of_array(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  const auto address = std::bit_cast<uintptr_t>(buffer.buf);
  PyBuffer_Release(&buffer);
  return address;
}

}  // namespace
}  // namespace strop

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature
NB_MODULE(_core, module) {
  using namespace strop;
  nanobind::set_leak_warnings(false);  // a program that is alive at exit is no leak
  nanobind::register_exception_translator(translate_error);
  set_warning_handler(warn_in_python);
  set_interrupt_handler(run_signal_handlers);
  prepare_for_lack_of_memory();
  bind_runners(module);
  bind_artifacts(module);
  bind_calibration(module);
  bind_options_and_summaries(module);
  bind_compiled(module);
  bind_importers(module);
  bind_tensor_runner(module);
  bind_aliases(module);
  bind_onnx(module);
  bind_profiling(module);
  bind_tuning(module);
  bind_machine(module);
  bind_output(module);
  module.def("address_of", &address_of_array);
}
