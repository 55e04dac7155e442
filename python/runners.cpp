// Other machines, as strop._runner needs them.

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "common.h"
#include "remote/runner.h"

namespace strop {
namespace {

/// Each of `machines` is a name, and a function that returns a new socket to its worker, or why there is
/// none.
std::vector<Address> addresses_of(const nb::list& machines) {
  std::vector<Address> addresses;
  for (const nb::handle machine : machines) {
    const std::shared_ptr<PyObject> connect(nb::object(machine[1]).release().ptr(), [](PyObject* function) {
      const WithGil gil;
      Py_DECREF(function);
    });
    addresses.push_back({nb::cast<std::string>(machine[0]), [connect] {
                           const WithGil gil;
                           const nb::object outcome = call(connect.get());
                           if (nb::isinstance<nb::str>(outcome))
                             throw Unreachable(nb::cast<std::string>(outcome));
                           return std::make_unique<Channel>(nb::cast<int>(outcome));
                         }});
  }
  return addresses;
}

std::shared_ptr<Runner> over_sockets(const nb::list& devices, const nb::list& builders,
                                     bool devices_compile) {
  const std::vector<Address> measuring = addresses_of(devices);
  const std::vector<Address> building = addresses_of(builders);
  const WithoutGil released;
  return std::make_shared<Runner>(measuring, building, devices_compile);
}

}  // namespace

void bind_runners(nb::module_& module) {
  nb::class_<Runner>(module, "Runner", nb::is_weak_referenceable())
      .def_prop_ro("processor", [](const Runner& runner) { return decoded(runner.host().processor); })
      .def_prop_ro("cores", [](const Runner& runner) { return runner.host().cores; })
      .def_prop_ro("devices", [](Runner& runner) { return runner.devices.hellos().size(); });
  module.def("runner_over_sockets", &over_sockets);
  module.def("runner_over_ssh", [](const nb::bytes& url) {
    const std::string text = bytes_in(url);
    const WithoutGil released;
    return Runner::over_ssh(text);
  });
}

}  // namespace strop
