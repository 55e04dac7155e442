// Calibration, as strop._precision needs it.

#include "driver/calibration.h"

#include <nanobind/stl/string.h>

#include "model.h"

namespace strop {
namespace {

/// Each of `calls` is a list of inputs.
void add_graph(Calibration& calibration, const Model& model, const std::vector<uintptr_t>& weights,
               const nb::list& calls, const CompileOptions& options) {
  const Calls given(calls);
  const WithoutGil released;
  calibrate_flow(calibration, model.draft, pointers_at(weights), given.all, options);
}

nb::list describe_layers(const Calibration& calibration) {
  constexpr std::array forms{"float32", "fixed range", "dynamic range"};
  nb::list layers;
  for (const auto& [name, form, sensitivity] : calibration.layers)
    layers.append(nb::make_tuple(decoded(name), forms.at(static_cast<size_t>(form)), sensitivity));
  return layers;
}

}  // namespace

void bind_calibration(nb::module_& module) {
  nb::class_<Calibration>(module, "Calibration")
      .def("__init__", [](Calibration* place, double tolerance) { new (place) Calibration{tolerance}; })
      .def_ro("tolerance", &Calibration::tolerance)
      .def_ro("error", &Calibration::error)
      .def("layers", &describe_layers)
      .def("add", &add_graph);
}

}  // namespace strop
