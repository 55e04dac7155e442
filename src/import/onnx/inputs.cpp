#include "import/onnx/inputs.h"

#include "base/text.h"

namespace strop::onnx {
namespace {

struct Input {
  std::string name;
  DType dtype;
  std::vector<Dimension> shape;
};

std::vector<Input> true_inputs(const Model& model) {
  std::vector<Input> inputs;
  for (const Declaration& declared : model.inputs) {
    if (std::ranges::find(model.initializers, declared.name, &Tensor::name) != model.initializers.end())
      continue;
    if (!declared.shape) fail<Unsupported>("input '{}' is not a tensor of known rank", declared.name);
    Input& input =
        inputs.emplace_back(Input{declared.name, dtype_of(declared.element_type), *declared.shape});
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      std::string& name = input.shape[axis].name;
      if (name.empty() || name == "?") name = fmt::format("{}_{}", input.name, axis);
    }
  }
  return inputs;
}

/// The value that `shapes` gives to each name of a dimension.
std::map<std::string, int64_t> named_sizes(const std::vector<Input>& inputs, const InputShapes& shapes) {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(inputs, name, &Input::name);
    require<InputError>(input != inputs.end(), "there is no input '{}'; the inputs are {}", name,
                        join(inputs, [](const Input& known) { return known.name; }));
    bool fits = shape.size() == input->shape.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const Dimension& dimension = input->shape[axis];
      const bool is_free = dimension.size < 0 && shape[axis] >= 0;
      fits = shape[axis] ==
             (is_free ? sizes.try_emplace(dimension.name, shape[axis]).first->second : dimension.size);
    }
    const auto show = [&](const Dimension& d) { return d.size < 0 ? d.name : std::to_string(d.size); };
    require<InputError>(fits,
                        "input '{}' cannot have shape {}: the model takes [{}], with one size for each name",
                        name, bracketed(shape), join(input->shape, show));
  }
  return sizes;
}

/// With no example, a leading dimension is taken for a batch of one and any other for a sequence or a side.
int64_t default_hint(size_t axis) { return axis == 0 ? 1 : 128; }

}  // namespace

std::map<std::string, ops::Value> add_inputs(Graph& graph, const Model& model, const ImportOptions& options) {
  const std::vector<Input> inputs = true_inputs(model);
  const std::map<std::string, int64_t> hints = named_sizes(inputs, options.examples);
  std::map<std::string, Sym> sizes;
  for (const auto& [name, size] : named_sizes(inputs, options.fixed)) sizes[name] = size;

  std::map<std::string, ops::Value> values;
  for (const Input& input : inputs) {
    Shape shape;
    for (const auto& [size, name] : input.shape) {
      if (size < 0 && !sizes.contains(name)) {
        sizes[name] = graph.add_size(name, 1, largest_size,
                                     hints.contains(name) ? hints.at(name) : default_hint(shape.size()));
      }
      shape.push_back(size < 0 ? sizes[name] : size);
    }
    values[input.name] = {&graph,
                          graph.add_input(input.name, input.dtype, shape, first_integers(length(shape)))};
  }
  return values;
}

}  // namespace strop::onnx
