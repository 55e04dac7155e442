// Recordings of calls and the machine's peaks, as strop._profile needs them.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "common.h"
#include "driver/profile.h"
#include "remote/remote_model.h"

namespace strop {
namespace {

nb::list events_as_tuples(const Recording& recording, size_t most) {
  nb::list events;
  for (const auto& [group, thread, start, seconds, work_items] : events_in(recording, most))
    events.append(nb::make_tuple(group, thread, start, seconds, work_items));
  return events;
}

nb::tuple peaks_as_tuples(int threads, bool openmp, Runner* runner) {
  const Peaks peaks = [&] {
    const WithoutGil released;
    return runner != nullptr ? measure_peaks(*runner, threads) : measure_peaks(threads, team_of(openmp));
  }();
  nb::list levels;
  for (const auto& [name, bytes, bandwidth] : peaks.levels)
    levels.append(nb::make_tuple(name, bytes, bandwidth));
  return nb::make_tuple(peaks.flops, levels);
}

}  // namespace

void bind_profiling(nb::module_& module) {
  nb::class_<GroupWork>(module, "GroupWork")
      .def_ro("runs", &GroupWork::runs)
      .def_ro("operations", &GroupWork::operations)
      .def_ro("executed", &GroupWork::executed)
      .def_prop_ro("weight_bytes", [](const GroupWork& work) { return work.traffic.weights; })
      .def_prop_ro("activation_bytes", [](const GroupWork& work) { return work.traffic.activations; })
      .def_ro("kind", &GroupWork::kind)
      .def_ro("schedule", &GroupWork::schedule)
      .def_ro("algorithm", &GroupWork::algorithm)
      .def_ro("layout", &GroupWork::layout);
  nb::class_<Recording>(module, "Recording")
      .def("seconds", &seconds_by_group)
      .def("work", &work_by_group)
      .def("events", &events_as_tuples);
  module.def("measure_peaks", &peaks_as_tuples, nb::arg(), nb::arg(), nb::arg().none());
  module.def("seconds_in_kernels", [](const nb::callable& work) {
    const KernelMeter meter;
    call(work);
    return meter.seconds;
  });
}

}  // namespace strop
