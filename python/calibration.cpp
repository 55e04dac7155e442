// Calibration, as strop._torch.calibration and strop._precision need it.

#include "driver/calibration.h"

#include <nanobind/stl/string.h>

#include "model.h"

namespace strop {
namespace {

/// Of a list of views.
Outputs copies_of(const nb::object& views) {
  Outputs outputs;
  for (const Arguments given(nb::cast<nb::list>(views)); const Argument& argument : given.all) {
    const auto& [data, dtype, shape] = argument.tensors[0];
    outputs.push_back({dtype, {static_cast<const char*>(data), static_cast<size_t>(bytes_of(dtype, shape))}});
  }
  return outputs;
}

/// A model that Python runs. `tensors` are lists of views that its results depend on, as they do on its
/// `code`. `rehearse(count)` gives each region's model, the addresses of its weights and its calls.
/// `compile(calibration)` makes that the model's, and `run(number)` gives the views of a call's outputs.
/// Python keeps all of those alive.
Calibration calibrate_model(const nb::bytes& code, const nb::list& tensors, size_t call_count,
                            const nb::callable& rehearse, const nb::callable& compile,
                            const nb::callable& run, const CalibrationRequest& request,
                            const CompileOptions& options) {
  std::deque<Calls> calls;
  std::deque<std::vector<const void*>> weights;
  CalibratedModel model{digest_of(bytes_in(code)).then(contents_of(Calls(tensors).all)), call_count, {}, {}};
  model.rehearse = [&](size_t count) {
    std::vector<const Model*> regions;
    {
      const WithGil gil;
      for (const nb::object given = call(rehearse, count); const nb::handle region : given) {
        regions.push_back(nb::cast<const Model*>(region[0]));
        weights.push_back(pointers_at(nb::cast<std::vector<uintptr_t>>(region[1])));
        calls.emplace_back(nb::cast<nb::list>(region[2]));
      }
    }
    std::deque<Rehearsal> all;
    for (size_t i = 0; i < regions.size(); ++i)
      all.push_back(rehearsal_for_calibration(regions[i]->draft, weights[i], calls[i].all, options));
    return all;
  };
  model.compile = [&](const Recipe& recipe) {
    callback_to(compile)(Calibration{.recipe = recipe});
    return [&](size_t number) {
      const WithGil gil;
      return copies_of(call(run, number));
    };
  };
  const WithoutGil released;
  return calibrate(model, request, options);
}

nb::list describe_layers(const Calibration& calibration) {
  nb::list layers;
  for (const auto& [name, arithmetic, sensitivity] : calibration.layers)
    layers.append(nb::make_tuple(decoded(name), name_of(arithmetic), sensitivity));
  return layers;
}

}  // namespace

void bind_calibration(nb::module_& module) {
  nb::class_<Calibration>(module, "Calibration")
      .def_ro("tolerance", &Calibration::tolerance)
      .def_ro("error", &Calibration::error)
      .def_ro("held_out", &Calibration::held_out)
      .def("layers", &describe_layers);
  nb::class_<CalibrationRequest>(module, "CalibrationRequest").def(nb::init<double, bool>());
  module.def("calibrate", &calibrate_model);
}

}  // namespace strop
