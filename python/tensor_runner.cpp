// The fast way to call a program with PyTorch's tensors. They are read through their Python attributes, so
// nothing links to libtorch.

#include <nanobind/stl/vector.h>

#include <ranges>

#include "base/error.h"
#include "common.h"
#include "driver/compile.h"

namespace strop {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

nb::object call_method(nb::handle object, nb::handle name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

int64_t item(nb::handle tuple, size_t position) {
  return PyLong_AsLongLong(PyTuple_GET_ITEM(tuple.ptr(), static_cast<Py_ssize_t>(position)));
}

/// What the runner needs from Python.
struct TensorHelpers {
  nb::list input_types;
  nb::list output_types;
  /// As in the program's ports, but for the places of axes of size 1, which only show in the strides.
  std::vector<std::vector<int>> output_orders;
  /// (number, tensor): a copy of an input that cannot be read in place, or an error.
  nb::callable make_dense;
  /// (tensors): a function that says whether others are like these in all but their data.
  nb::callable make_check;
  /// (shape, strides, type): an output.
  nb::callable allocate;
};

class TensorRunner {
 public:
  TensorRunner(Compiled& compiled, TensorHelpers helpers, bool openmp)
      : program_(*compiled.program), helpers_(std::move(helpers)), team_(team_of(openmp)) {}

  /// The tensors are on the CPU. Each of `sizes` stands for one more input, of which the program reads only
  /// the length.
  nb::list run(const nb::list& tensors, const nb::list& sizes) {
    if (usual_ && is_usual(tensors)) return run_as_usual(tensors);
    Layouts layouts{.shapes = std::vector<std::vector<int64_t>>(tensors.size() + sizes.size())};
    std::vector<TensorView> views;
    std::vector<nb::object> copies;
    views.reserve(layouts.shapes.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      nb::object tensor = tensors[i];
      std::vector<int64_t>& shape = layouts.shapes[i];
      for (const nb::handle size : nb::borrow<nb::tuple>(nb::getattr(tensor, shape_)))
        shape.push_back(nb::cast<int64_t>(size));
      if (!is_readable(tensor, i, shape)) tensor = copies.emplace_back(call(helpers_.make_dense, i, tensor));
      views.push_back(view_of(tensor, i, shape));
    }
    for (size_t i = tensors.size(); i < layouts.shapes.size(); ++i) {
      layouts.shapes[i] = {nb::cast<int64_t>(sizes[i - tensors.size()])};
      views.push_back({nullptr, DType::boolean, layouts.shapes[i]});
    }
    nb::list outputs;
    launch(views, [&](int number, std::span<const int64_t> shape) {
      const WithGil gil;
      return add_output(outputs, layouts.outputs.emplace_back(output_arguments(number, shape)));
    });
    if (!usual_ && copies.empty() && sizes.empty()) {
      layouts.check = call(helpers_.make_check, tensors);
      // Python may have switched to a thread that has kept its own meanwhile.
      if (!usual_) usual_ = std::make_unique<const Layouts>(std::move(layouts));
    }
    return outputs;
  }

 private:
  /// Of one call. A program without dynamic sizes keeps its first, and so need not ask each tensor again.
  struct Layouts {
    std::vector<std::vector<int64_t>> shapes;
    std::vector<nb::tuple> outputs{};
    nb::object check{};
  };

  bool is_usual(const nb::list& tensors) const {
    PyObject* const* items = PySequence_Fast_ITEMS(tensors.ptr());
    return checked(PyObject_Vectorcall(usual_->check.ptr(), items, tensors.size(), nullptr))
        .is(nb::handle(Py_True));
  }

  nb::list run_as_usual(const nb::list& tensors) const {
    std::vector<TensorView> views;
    views.reserve(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) views.push_back(view_of(tensors[i], i, usual_->shapes[i]));
    nb::list outputs;
    std::vector<void*> addresses;
    addresses.reserve(usual_->outputs.size());
    for (const nb::tuple& arguments : usual_->outputs) addresses.push_back(add_output(outputs, arguments));
    launch(views, [&](int number, std::span<const int64_t> /*shape*/) { return addresses[number]; });
    return outputs;
  }

  void launch(std::span<const TensorView> views, const AllocateOutput& allocate) const {
    const WithoutGil released;
    program_.run(views, allocate, team_);
  }

  void* address_of(nb::handle tensor) const { return PyLong_AsVoidPtr(call_method(tensor, address_).ptr()); }

  TensorView view_of(nb::handle tensor, size_t number, const std::vector<int64_t>& shape) const {
    const Port& port = program_.plan().inputs.at(number);
    const void* data = address_of(tensor);
    require<InputError>(data != nullptr || contains(shape, 0), "input '{}' has no memory", port.name);
    return {data, port.dtype, shape};
  }

  void* add_output(nb::list& outputs, const nb::tuple& arguments) const {
    const nb::object tensor = call_with(helpers_.allocate, arguments);
    outputs.append(tensor);
    return address_of(tensor);
  }

  /// Whether the tensor has the type and the strides that the program reads.
  bool is_readable(nb::handle tensor, size_t number, const std::vector<int64_t>& shape) const {
    const std::vector<int>& order = program_.plan().inputs.at(number).order;
    if (shape.size() != order.size() || !nb::getattr(tensor, dtype_).is(helpers_.input_types[number]) ||
        !call_method(tensor, is_negated_).is(nb::handle(Py_False))) {
      return false;
    }
    const nb::object strides = call_method(tensor, stride_);
    int64_t expected = 1;
    for (const int axis : std::views::reverse(order)) {
      if (shape[axis] != 1 && item(strides, axis) != expected) return false;
      expected *= shape[axis];
    }
    return true;
  }

  nb::tuple output_arguments(int number, std::span<const int64_t> shape) const {
    const std::vector<int>& order = helpers_.output_orders[number];
    const nb::object sizes = checked(PyTuple_New(std::ssize(shape)));
    const nb::object strides = checked(PyTuple_New(std::ssize(shape)));
    uint64_t stride = 1;  // if it overflows, so does the size, which PyTorch reports
    for (const int axis : std::views::reverse(order)) {
      PyTuple_SET_ITEM(sizes.ptr(), axis, nb::int_(shape[axis]).release().ptr());
      PyTuple_SET_ITEM(strides.ptr(), axis, nb::int_(stride).release().ptr());
      stride *= std::max<int64_t>(shape[axis], 1);
    }
    return nb::make_tuple(sizes, strides, helpers_.output_types[number]);
  }

  Program& program_;
  TensorHelpers helpers_;
  Team team_;
  std::unique_ptr<const Layouts> usual_;
  nb::object shape_ = interned("shape");
  nb::object dtype_ = interned("dtype");
  nb::object stride_ = interned("stride");
  nb::object is_negated_ = interned("is_neg");
  nb::object address_ = interned("const_data_ptr");  // data_ptr would clear the mark that watches weights
};

}  // namespace

void bind_tensor_runner(nb::module_& module) {
  nb::class_<TensorHelpers>(module, "TensorHelpers")
      .def(nb::init<nb::list, nb::list, std::vector<std::vector<int>>, nb::callable, nb::callable,
                    nb::callable>());
  nb::class_<TensorRunner>(module, "TensorRunner")
      .def(nb::init<Compiled&, TensorHelpers, bool>(), nb::keep_alive<1, 2>())
      .def("run", &TensorRunner::run);
}

}  // namespace strop
