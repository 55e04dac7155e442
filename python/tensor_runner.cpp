#include "tensor_runner.h"

#include "base/error.h"
#include "driver/compile.h"

// Tensors are read through their Python attributes, so nothing links to libtorch.

namespace strop {
namespace {

namespace nb = nanobind;

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

nb::object checked(PyObject* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

nb::object call_method(nb::handle object, nb::handle name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

int64_t item(nb::handle tuple, size_t position) {
  return PyLong_AsLongLong(PyTuple_GET_ITEM(tuple.ptr(), static_cast<Py_ssize_t>(position)));
}

class TensorRunner {
 public:
  /// `make_dense(number, tensor)` copies an input that cannot be read in place, or says what is wrong with
  /// it. Each of `allocators` makes an output from its shape and strides.
  TensorRunner(Compiled& compiled, nb::list dtypes, nb::callable make_dense, nb::list allocators, bool openmp)
      : program_(*compiled.program),
        dtypes_(std::move(dtypes)),
        make_dense_(std::move(make_dense)),
        allocators_(std::move(allocators)),
        team_(openmp ? Team::openmp : Team::own) {}

  /// Each of `sizes` stands for one more input, of which the program reads only the length.
  nb::list run(const nb::list& tensors, const nb::tuple& sizes) const {
    const std::vector<Port>& ports = program_.plan().inputs;
    std::vector<TensorView> views;
    std::vector<std::vector<int64_t>> shapes(tensors.size() + sizes.size());
    std::vector<nb::object> copies;
    views.reserve(shapes.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      nb::object tensor = tensors[i];
      for (const nb::handle size : nb::borrow<nb::tuple>(nb::getattr(tensor, shape_)))
        shapes[i].push_back(nb::cast<int64_t>(size));
      if (!is_readable(tensor, i, shapes[i])) tensor = copies.emplace_back(make_dense_(i, tensor));
      views.push_back({address_of(tensor), ports.at(i).dtype, shapes[i]});
      require<InputError>(views.back().data != nullptr || contains(shapes[i], 0), "input '{}' has no memory",
                          ports[i].name);
    }
    for (size_t i = tensors.size(); i < shapes.size(); ++i) {
      shapes[i] = {nb::cast<int64_t>(sizes[i - tensors.size()])};
      views.push_back({nullptr, DType::boolean, shapes[i]});
    }
    nb::list outputs;
    const AllocateOutput allocate = [&](int number, std::span<const int64_t> shape) {
      const nb::gil_scoped_acquire acquired;
      const nb::object tensor = new_output(number, shape);
      outputs.append(tensor);
      return address_of(tensor);
    };
    {
      const nb::gil_scoped_release released;
      program_.run(views, allocate, team_);
    }
    return outputs;
  }

 private:
  void* address_of(nb::handle tensor) const { return PyLong_AsVoidPtr(call_method(tensor, address_).ptr()); }

  bool is_readable(nb::handle tensor, size_t number, const std::vector<int64_t>& shape) const {
    const std::vector<int>& order = program_.plan().inputs.at(number).order;
    if (shape.size() != order.size() || !nb::getattr(tensor, dtype_).is(dtypes_[number]) ||
        !nb::getattr(tensor, is_cpu_).is(nb::handle(Py_True)) ||
        !call_method(tensor, is_negated_).is(nb::handle(Py_False))) {
      return false;
    }
    const nb::object strides = call_method(tensor, stride_);
    int64_t expected = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      if (shape[*axis] != 1 && item(strides, *axis) != expected) return false;
      expected *= shape[*axis];
    }
    return true;
  }

  nb::object new_output(int number, std::span<const int64_t> shape) const {
    const std::vector<int>& order = program_.plan().outputs[number].order;
    const nb::object sizes = checked(PyTuple_New(std::ssize(shape)));
    const nb::object strides = checked(PyTuple_New(std::ssize(shape)));
    uint64_t stride = 1;  // if it overflows, so does the size, which PyTorch reports
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      PyTuple_SET_ITEM(sizes.ptr(), *axis, nb::int_(shape[*axis]).release().ptr());
      PyTuple_SET_ITEM(strides.ptr(), *axis, nb::int_(stride).release().ptr());
      stride *= std::max<int64_t>(shape[*axis], 1);
    }
    return allocators_[number](sizes, strides);
  }

  Program& program_;
  nb::list dtypes_;
  nb::callable make_dense_;
  nb::list allocators_;
  Team team_;
  nb::object shape_ = interned("shape");
  nb::object dtype_ = interned("dtype");
  nb::object is_cpu_ = interned("is_cpu");
  nb::object stride_ = interned("stride");
  nb::object is_negated_ = interned("is_neg");
  nb::object address_ = interned("const_data_ptr");  // data_ptr would clear the mark that watches weights
};

}  // namespace

void bind_tensor_runner(nb::module_& module) {
  nb::class_<TensorRunner>(module, "TensorRunner")
      .def(nb::init<Compiled&, nb::list, nb::callable, nb::list, bool>(), nb::keep_alive<1, 2>())
      .def("run", &TensorRunner::run);
}

}  // namespace strop
