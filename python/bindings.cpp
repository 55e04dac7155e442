// strop._core: the compiler and runtime as the Python package needs them. Tensors cross as addresses.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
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
#include "common.h"
#include "device/choice.h"
#include "driver/calibration.h"
#include "driver/explain.h"
#include "runtime/faults.h"

namespace strop {
namespace {

using namespace nb::literals;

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

nb::object from_errors(const char* name) { return nb::module_::import_("strop._errors").attr(name); }

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* name, const Error& error) {
    PyErr_SetObject(from_errors(name).ptr(), decoded(error.what()).ptr());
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
  call(from_errors("warn"), decoded(message));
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
  module.def("keep_alive", [](nb::handle /*owner*/, nb::handle /*other*/) {}, nb::keep_alive<1, 2>());
  module.def("borrow_openmp", &borrow_openmp);
  module.def("physical_cores", [] { return this_host().cores; });
  module.def("free_device_memory", &free_unused_on_all_devices);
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
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def("__init__", &make_options, "target"_a, "threads"_a, "opt_level"_a, "database"_a, "openmp"_a,
           "precision"_a, "calibration"_a.none(), "runner"_a.none())
      .def_prop_ro("target", [](const CompileOptions& options) { return name_of(target_of(options)); })
      .def_rw("weights_are_on_device", &CompileOptions::weights_are_on_device)
      .def_prop_ro("can_run", &can_run)
      .def_prop_ro("local_target",
                   [](const CompileOptions& options) { return for_this_machine(options).target; })
      .def_prop_ro("int16_rate", [](const CompileOptions& options) { return target_of(options).rates.int16; })
      .def_prop_ro("bf16_rate", [](const CompileOptions& options) { return target_of(options).rates.bf16; })
      .def("require_measurable", &require_measurable);
  nb::class_<GroupSummary>(module, "GroupSummary")
      .def_prop_ro("origin", [](const GroupSummary& summary) { return decoded(summary.origin); })
      .def_prop_ro("layers", [](const GroupSummary& summary) { return all_decoded(summary.layers); })
      .def_ro("kind", &GroupSummary::kind)
      .def_ro("result", &GroupSummary::result)
      .def_ro("schedule", &GroupSummary::schedule)
      .def_ro("operations", &GroupSummary::operations)
      .def_ro("multiply_adds", &GroupSummary::multiply_adds)
      .def_ro("tuned", &GroupSummary::tuned)
      .def_ro("prepares", &GroupSummary::prepares);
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
  bind_flows(module);
  bind_generation(module);
  bind_tensor_runner(module);
  bind_aliases(module);
  bind_onnx(module);
  bind_profiling(module);
  bind_tuning(module);
  bind_machine(module);
  bind_output(module);
  module.def("address_of", &address_of_array);
}
