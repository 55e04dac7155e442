// The fast way to call a program with PyTorch's tensors. They are read through their Python attributes, so
// nothing links to libtorch.

#include <nanobind/stl/vector.h>

#include <ranges>

#include "base/error.h"
#include "common.h"
#include "driver/compile_flow.h"

namespace strop {
namespace {

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

nb::object call_method(nb::handle object, nb::handle name) {
  return checked(PyObject_CallMethodObjArgs(object.ptr(), name.ptr(), nullptr));
}

int64_t item(nb::handle tuple, size_t position) {
  return PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(position)));
}

/// What the runner needs from Python.
struct TensorHelpers {
  nb::list input_names;
  nb::list input_types;
  std::vector<std::vector<int>> input_orders;
  nb::list output_types;
  /// As in the program's ports, but for the places of axes of size 1, which only show in the strides.
  std::vector<std::vector<int>> output_orders;
  /// For each output, the input whose new value it is, or -1. It is written over that input, and then is
  /// that.
  std::vector<int> replaced;
  /// (number, tensor): a copy of an input that cannot be read in place, or an error.
  nb::callable make_dense;
  /// (tensors): a function that says whether others are like these in all but their data.
  nb::callable make_check;
  /// (shape, strides, type): an output.
  nb::callable allocate;
  /// (tensor): its address, for reading.
  nb::callable address_of;
  /// These three are set only for a CUDA device. (): its current stream.
  nb::object stream{};
  std::vector<bool> is_on_host{};  ///< by input
  nb::object byte_type{};
};

class TensorRunner {
 public:
  TensorRunner(CompiledFlow& compiled, TensorHelpers helpers, bool openmp)
      : runner_(*compiled.runner),
        first_program_(compiled.segments.empty() ? nullptr : compiled.segments[0].program.get()),
        helpers_(std::move(helpers)),
        team_(team_of(openmp)) {
    for (const nb::handle type : helpers_.input_types) {
      const nb::str name(type);
      input_types_.push_back(
          dtype_named(name.c_str() + std::string_view("torch.").size()).value_or(DType::boolean));
    }
  }

  /// The tensors are where the program takes them. Each of `sizes` stands for one more input, of which the
  /// program reads only the length.
  nb::list run(const nb::list& tensors, const nb::list& sizes) {
    if (usual_ && is_usual(tensors)) return run_as_usual(tensors);
    Layouts layouts{.shapes = std::vector<std::vector<int64_t>>(tensors.size() + sizes.size())};
    layouts.outputs.resize(helpers_.replaced.size());
    Tensors call_tensors = begin_call(tensors);
    bool has_copies = false;
    for (size_t i = 0; i < tensors.size(); ++i) {
      std::vector<int64_t>& shape = layouts.shapes[i];
      for (const nb::handle size : nb::borrow<nb::tuple>(nb::getattr(tensors[i], shape_)))
        shape.push_back(nb::cast<int64_t>(size));
      if (is_readable(tensors[i], i, shape)) continue;
      call_tensors.inputs[i] = call(helpers_.make_dense, i, tensors[i]);
      has_copies = true;
    }
    for (size_t i = tensors.size(); i < layouts.shapes.size(); ++i)
      layouts.shapes[i] = {nb::cast<int64_t>(sizes[i - tensors.size()])};
    launch(call_tensors, tensors, layouts.shapes, [&](int number, std::span<const int64_t> shape) {
      const WithGil gil;
      return new_output(call_tensors, number, layouts.outputs[number] = output_arguments(number, shape));
    });
    if (!usual_ && !has_copies && sizes.empty() && runner_.flow().signature.inputs.empty()) {
      layouts.check = call(helpers_.make_check, tensors);
      // Python may have switched to a thread that has kept its own meanwhile.
      if (!usual_) usual_ = std::make_unique<const Layouts>(std::move(layouts));
    }
    return list_of(call_tensors.outputs);
  }

 private:
  /// Of one call. A static program without dynamic sizes keeps its first, and so need not ask each tensor
  /// again.
  struct Layouts {
    std::vector<std::vector<int64_t>> shapes;
    std::vector<nb::object> outputs{};  ///< null for one that replaces an input
    nb::object check{};
  };

  struct Tensors {
    std::vector<nb::object> inputs;
    std::vector<nb::object> outputs;
    std::vector<void*> addresses;  ///< of the outputs
  };

  static nb::list list_of(const std::vector<nb::object>& objects) {
    nb::list list;
    for (const nb::object& object : objects) list.append(object);
    return list;
  }

  Tensors begin_call(const nb::list& tensors) const {
    const size_t count = helpers_.replaced.size();
    Tensors own{{}, std::vector<nb::object>(count), std::vector<void*>(count)};
    own.inputs.reserve(tensors.size());
    for (const nb::handle tensor : tensors) own.inputs.push_back(nb::borrow(tensor));
    return own;
  }

  bool is_usual(const nb::list& tensors) const {
    return call_with(usual_->check, nb::tuple(tensors)).is(nb::handle(Py_True));
  }

  nb::list run_as_usual(const nb::list& tensors) const {
    Tensors own = begin_call(tensors);
    for (int number = 0; number < length(own.outputs); ++number) {
      if (usual_->outputs[number]) new_output(own, number, usual_->outputs[number]);
    }
    launch(own, tensors, usual_->shapes, {});
    return list_of(own.outputs);
  }

  /// `allocate` is called for each output that has no tensor yet, and replaces none of the `given` ones.
  void launch(Tensors& own, const nb::list& given, const std::vector<std::vector<int64_t>>& shapes,
              const AllocateOutput& allocate) const {
    std::vector<TensorView> views(shapes.size());
    std::vector<Argument> arguments(shapes.size());
    for (int number = 0; number < length(own.outputs); ++number) {
      const int input = helpers_.replaced[number];
      if (input < 0 || !own.inputs[input].is(given[input])) continue;
      // This comes first, since it gives a tensor that was copied lazily its own memory.
      own.addresses[number] = writable_address_of(own.inputs[input]);
      own.outputs[number] = own.inputs[input];
      arguments[input].is_donated = true;
    }
    for (size_t i = 0; i < shapes.size(); ++i) {
      views[i] = i < own.inputs.size() ? view_of(own.inputs[i], i, shapes[i])
                                       : TensorView{nullptr, DType::boolean, shapes[i]};
      arguments[i] = {Form::tensor, {&views[i], 1}, arguments[i].is_donated};
    }
    const auto place_of = [&](int number, Form /*form*/, DType /*dtype*/, std::span<const int64_t> shape) {
      return own.outputs[number] ? own.addresses[number] : allocate(number, shape);
    };
    if (helpers_.stream) {
      queue_on_device(views, [&](int number, auto shape) { return place_of(number, {}, {}, shape); });
      return;
    }
    const WithoutGil released;
    runner_.run(arguments, {std::ref(place_of), team_});
  }

  /// Nothing waits: what is freed on return is given out again only for later work on the same stream.
  void queue_on_device(std::span<const TensorView> inputs, const AllocateOutput& allocate) const {
    nb::object workspace;
    const auto allocate_workspace = [&](int64_t bytes) {
      const WithGil gil;
      workspace = call(helpers_.allocate, nb::make_tuple(bytes), nb::make_tuple(1), helpers_.byte_type);
      return writable_address_of(workspace);
    };
    const DeviceCaller caller{PyLong_AsVoidPtr(call(helpers_.stream).ptr()), allocate_workspace,
                              helpers_.is_on_host};
    const WithoutGil released;
    first_program_->run_on_device(inputs, allocate, caller);
  }

  void* writable_address_of(nb::handle tensor) const {
    return PyLong_AsVoidPtr(call_method(tensor, writable_address_).ptr());
  }

  void* address_of(nb::handle tensor) const {
    return PyLong_AsVoidPtr(call(helpers_.address_of, tensor).ptr());
  }

  TensorView view_of(nb::handle tensor, size_t number, const std::vector<int64_t>& shape) const {
    const void* data = address_of(tensor);
    if (data == nullptr && !contains(shape, 0))
      fail<InputError>("input '{}' has no memory", nb::str(helpers_.input_names[number]).c_str());
    return {data, input_types_.at(number), shape};
  }

  void* new_output(Tensors& own, int number, nb::handle arguments) const {
    own.outputs[number] = call_with(helpers_.allocate, nb::borrow<nb::tuple>(arguments));
    return own.addresses[number] = writable_address_of(own.outputs[number]);
  }

  /// Whether the tensor has the type and the strides that the program reads.
  bool is_readable(nb::handle tensor, size_t number, const std::vector<int64_t>& shape) const {
    const std::vector<int>& order = helpers_.input_orders.at(number);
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
      PyTuple_SetItem(sizes.ptr(), axis, nb::int_(shape[axis]).release().ptr());
      PyTuple_SetItem(strides.ptr(), axis, nb::int_(stride).release().ptr());
      stride *= std::max<int64_t>(shape[axis], 1);
    }
    return nb::make_tuple(sizes, strides, helpers_.output_types[number]);
  }

  FlowRunner& runner_;
  Program* first_program_;  // on a device, the only one
  TensorHelpers helpers_;
  std::vector<DType> input_types_;
  Team team_;
  std::unique_ptr<const Layouts> usual_;
  nb::object shape_ = interned("shape");
  nb::object dtype_ = interned("dtype");
  nb::object stride_ = interned("stride");
  nb::object is_negated_ = interned("is_neg");
  nb::object writable_address_ = interned("data_ptr");
};

}  // namespace

void bind_tensor_runner(nb::module_& module) {
  using Orders = std::vector<std::vector<int>>;
  nb::class_<TensorHelpers>(module, "TensorHelpers")
      .def(nb::init<nb::list, nb::list, Orders, nb::list, Orders, std::vector<int>, nb::callable,
                    nb::callable, nb::callable, nb::callable>())
      .def_rw("stream", &TensorHelpers::stream)
      .def_rw("is_on_host", &TensorHelpers::is_on_host)
      .def_rw("byte_type", &TensorHelpers::byte_type);
  nb::class_<TensorRunner>(module, "TensorRunner")
      .def(nb::init<CompiledFlow&, TensorHelpers, bool>(), nb::keep_alive<1, 2>())
      .def("run", &TensorRunner::run);
}

}  // namespace strop
