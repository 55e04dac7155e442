// ONNX models, as strop._onnx needs them.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"

#include "driver/profile.h"
#include "driver/session.h"
#include "import/onnx/interface.h"
#include "ir/index_inputs.h"

namespace strop {
namespace {

using namespace nb::literals;
using onnx::Source;

std::vector<int> run(Session& session, const nb::list& inputs, const nb::callable& allocate,
                     const nb::object& poll, bool openmp) {
  const Arguments arguments(inputs);
  const Caller caller = caller_of(allocate, poll, openmp);
  const WithoutGil released;
  return sequences_among(session.run(arguments.all, caller)->runner->flow().outputs);
}

/// Of the second of two calls, since the first may have to find its variant.
Recording record_call(Session& session, const nb::list& inputs, const nb::callable& allocate, bool openmp) {
  const Arguments arguments(inputs);
  const nb::object no_poll = nb::none();
  const Caller caller = caller_of(allocate, no_poll, openmp);
  const WithoutGil released;
  const std::shared_ptr<const CompiledFlow> variant = session.run(arguments.all, caller);
  Recording recording = record(*variant, arguments.all, caller);
  recording.owner = variant;
  return recording;
}

/// Name, element type, shape, whether it is a sequence, and whether it is optional.
nb::list describe(const std::vector<onnx::Declaration>& declarations) {
  nb::list list;
  for (const onnx::Declaration& declared : declarations) {
    nb::list shape;
    for (const auto& [size, name] : declared.shape.value_or(std::vector<onnx::Dimension>()))
      shape.append(size >= 0 ? nb::int_(size) : (name.empty() ? nb::none() : decoded(name)));
    list.append(nb::make_tuple(decoded(declared.name), onnx::element_name(declared.element_type), shape,
                               declared.is_sequence, declared.is_optional));
  }
  return list;
}

/// In the order of a call: name, typical shape, and whether it has an initializer.
nb::list describe_arguments(const Source& source) {
  nb::list list;
  for (const auto& input : source.inputs().all())
    list.append(
        nb::make_tuple(decoded(input.name), source.inputs().typical_shape(input), input.has_initializer));
  return list;
}

nb::dict as_dict(const std::map<std::string, std::string>& texts) {
  nb::dict entries;
  for (const auto& [key, text] : texts) entries[decoded(key)] = decoded(text);
  return entries;
}

bool is_quantized(const Source& source) {
  return std::ranges::any_of(source.model().graph.operations, [](const onnx::Operation& operation) {
    return operation.type.find("QuantizeLinear") != std::string::npos || operation.type == "MatMulNBits";
  });
}

nb::dict index_limits(Source& source) {
  nb::dict limits;
  std::optional<onnx::Imported> imported;
  while_unchanged(source.files().all(), [&] { imported = source.import(); });
  if (imported) {
    for (const auto& [name, limit] : index_inputs(imported->draft)) limits[decoded(name)] = nb::cast(limit);
  }
  for (const std::string& name : source.demands().values) limits[decoded(name)] = nb::none();
  return limits;
}

void bind_source(nb::module_& module) {
  using Named = std::map<std::string, int64_t>;
  using onnx::InputShapes;
  nb::class_<Source>(module, "OnnxSource")
      .def("inputs", [](const Source& source) { return describe(source.model().graph.inputs); })
      .def("outputs", [](const Source& source) { return describe(source.model().graph.outputs); })
      .def("inferred_outputs", [](Source& source) { return describe(onnx::inferred_outputs(source)); })
      .def("set_seed", &Source::set_seed)
      .def("arguments", &describe_arguments)
      .def("set_shapes", [](Source& source, const InputShapes& fixed,
                            const InputShapes& examples) { source.set_options({fixed, examples}); })
      .def("is_quantized", &is_quantized)
      .def("index_limits", &index_limits)
      .def("metadata", [](const Source& source) {
        const onnx::Metadata& metadata = source.model().metadata;
        return nb::make_tuple(as_dict(metadata.texts), as_dict(metadata.custom), metadata.version);
      });
  module.def("open_onnx_file", [](const nb::bytes& path, const InputShapes& fixed,
                                  const InputShapes& examples, const Named& named) {
    const std::string name = bytes_in(path);
    const WithoutGil released;
    return std::shared_ptr(Source::from_file(name, {fixed, examples, named}));
  });
  module.def(
      "open_onnx_bytes",
      [](const nb::bytes& bytes, const InputShapes& fixed, const InputShapes& examples, const Named& named) {
        const std::string_view contents(bytes.c_str(), bytes.size());
        const WithoutGil released;
        return std::shared_ptr(Source::from_bytes(contents, {fixed, examples, named}));
      },
      nb::keep_alive<0, 1>());
  module.def("onnx_operators", &onnx::operator_names);
  module.def("read_onnx_tensor", [](const nb::bytes& path) {
    const auto& [name, dtype, shape, bytes] = onnx::read_tensor_file(bytes_in(path));
    return nb::make_tuple(decoded(name), name_of(dtype), shape, as_bytes(bytes));
  });
}

Calibration calibrate_session(Session& session, const nb::list& batches, const CalibrationRequest& request) {
  const Calls calls(batches);
  const WithoutGil released;
  return session.calibrate(calls.all, request);
}

void make_session(Session* place, const std::shared_ptr<Source>& source, const CompileOptions& options,
                  const nb::callable& compiled) {
  new (place) Session(source, options,
                      [compiled](const CompiledFlow& flow) { callback_to(compiled)(flow.from_cache()); });
}

}  // namespace

void bind_onnx(nb::module_& module) {
  bind_source(module);

  nb::class_<Session>(module, "OnnxSession")
      .def("__init__", &make_session)
      .def(
          "prepare",
          [](Session& session, const nb::list& example, const std::optional<Tuning>& tuning,
             const nb::object& report) {
            const Arguments arguments(example);
            const Report reported = report.is_none() ? Report() : callback_to(report);
            const WithoutGil released;
            session.prepare(arguments.all, tuning, reported);
          },
          "example"_a, "tuning"_a.none(), "report"_a.none())
      .def("run", &run, "inputs"_a, "allocate"_a, "poll"_a.none(), "openmp"_a)
      .def("calibrate", &calibrate_session)
      .def("record", &record_call)
      .def("cover",
           [](Session& session, const nb::list& example) {
             const Arguments arguments(example);
             const WithoutGil released;
             session.cover(arguments.all);
           })
      .def("add_to", &Session::add_to, Unlocked())
      .def(
          "latest",
          [](const Session& session) { return std::const_pointer_cast<CompiledFlow>(session.latest()); },
          Unlocked());
}

}  // namespace strop
