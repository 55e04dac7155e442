// What `strop/_torch/weights.py` needs in order to notice the writes that PyTorch does not see.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_set>

#include "base/digest.h"
#include "common.h"

namespace strop {
namespace {

using Objects = std::unordered_set<PyObject*>;

/// Every object of these types that the collector knows, and whether another such object refers to it. No
/// Python code runs meanwhile, so no other thread sees its unfinished objects being held.
std::vector<std::pair<nb::object, bool>> instances_of(const std::vector<nb::type_object>& types) {
  const auto all = nb::cast<nb::list>(nb::module_::import_("gc").attr("get_objects")());
  std::vector<std::pair<nb::object, bool>> found;
  Objects unreferenced;
  for (const nb::handle object : all) {
    const auto is_instance = [&](const nb::type_object& type) {
      return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
    };
    if (std::ranges::none_of(types, is_instance)) continue;
    found.emplace_back(nb::borrow(object), false);
    unreferenced.insert(object.ptr());
  }
  const visitproc note = [](PyObject* referent, void* objects) {
    static_cast<Objects*>(objects)->erase(referent);
    return 0;
  };
  for (const nb::handle object : all)
    reinterpret_cast<traverseproc>(PyType_GetSlot(Py_TYPE(object.ptr()), Py_tp_traverse))(object.ptr(), note,
                                                                                          &unreferenced);
  for (auto& [object, is_referenced] : found) is_referenced = !unreferenced.contains(object.ptr());
  return found;
}

std::pair<uint64_t, uint64_t> digest_of_memory(uintptr_t address, size_t bytes) {
  const Digest digest = digest_of(std::string_view(static_cast<const char*>(pointer_at(address)), bytes));
  return {digest.low, digest.high};
}

}  // namespace

void bind_aliases(nb::module_& module) {
  module.def("instances_of", &instances_of);
  module.def("digest_of_memory", &digest_of_memory, Unlocked());
}

}  // namespace strop
