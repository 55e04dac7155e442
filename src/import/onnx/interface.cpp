#include "import/onnx/interface.h"

#include "ir/index_inputs.h"

namespace strop::onnx {
namespace {

Terminal terminal_of(const Declaration& declared, DType dtype, const std::map<std::string, int64_t>& fixed) {
  Terminal terminal{declared.name, dtype, declared.is_sequence ? Form::sequence : Form::tensor,
                    declared.is_optional};
  if (!declared.shape) return terminal;
  terminal.shape.emplace();
  for (const auto& [size, name] : *declared.shape) {
    terminal.shape->push_back(size < 0 && fixed.contains(name) ? fixed.at(name)
                                                               : std::max<int64_t>(size, -1));
    terminal.size_names.push_back(terminal.shape->back() < 0 ? name : "");
  }
  return terminal;
}

/// A file need not declare it.
DType type_of_output(const Declaration& declared, const std::optional<Imported>& imported, size_t number) {
  if (declared.element_type != 0) return dtype_of(declared.element_type);
  if (!imported || contains(imported->draft.flow.outputs, Form::nothing))
    fail<Unsupported>("output '{}' must declare its type for the model to be saved", declared.name);
  const Draft& draft = imported->draft;
  return draft.graph.nodes[draft.flow.main.actions.back().operands.at(number)].dtype;
}

}  // namespace

Interface interface_of(Source& source) {
  std::optional<Imported> imported;
  while_unchanged(source.files().all(), [&] { imported = source.import(); });
  std::map<std::string, std::optional<int64_t>> limits;
  if (imported) limits = index_inputs(imported->draft);
  Interface interface;
  std::map<std::string, int64_t> fixed;
  for (const Inputs::Input& input : source.inputs().all()) {
    Terminal& terminal = interface.inputs.emplace_back(terminal_of(input, input.dtype, {}));
    terminal.is_optional = input.is_optional || input.has_initializer;
    terminal.typical_shape = source.inputs().typical_shape(input).value_or(std::vector<int64_t>());
    if (limits.contains(input.name)) terminal.index_limit = limits[input.name].value_or(0);
    for (const auto& [size, name] : input.shape.value_or(std::vector<Dimension>())) {
      if (size >= 0) fixed[name] = size;
    }
  }
  for (const Declaration& output : source.model().graph.outputs)
    interface.outputs.push_back(
        terminal_of(output, type_of_output(output, imported, interface.outputs.size()), fixed));
  return interface;
}

std::vector<Declaration> inferred_outputs(Source& source) {
  std::vector<Declaration> outputs = source.model().graph.outputs;
  std::optional<Imported> imported;
  while_unchanged(source.files().all(), [&] { imported = source.import(); });
  if (!imported || contains(imported->draft.flow.outputs, Form::nothing)) return outputs;
  std::set<std::string> names;
  for (const Declaration& input : source.model().graph.inputs) {
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>()))
      names.insert(dimension.name);
  }
  const Draft& draft = imported->draft;
  for (size_t n = 0; n < outputs.size(); ++n) {
    if (draft.flow.outputs[n] != Form::tensor) continue;
    const Node& node = draft.graph.nodes[draft.flow.main.actions.back().operands.at(n)];
    Declaration& output = outputs[n];
    if (output.element_type == 0) output.element_type = element_type_of(node.dtype);
    std::vector<Dimension>& shape = output.shape ? *output.shape : output.shape.emplace(node.shape.size());
    for (size_t axis = 0; axis < shape.size() && shape.size() == node.shape.size(); ++axis) {
      const Sym& size = node.shape[axis];
      if (shape[axis].size >= 0) continue;
      if (size.is_constant()) shape[axis] = {size.constant(), ""};
      const std::string name = draft.graph.describe(size);
      if (shape[axis].size < 0 && shape[axis].name.empty() && names.contains(name)) shape[axis].name = name;
    }
  }
  return outputs;
}

std::vector<Expectation> expectations_of(const Source& source, std::span<const Argument> call) {
  std::vector<Expectation> expectations;
  for (const Inputs::Input& input : source.inputs().all()) {
    if (call.empty()) {
      expectations.push_back(
          {input.has_initializer ? Form::nothing : (input.is_sequence ? Form::sequence : Form::tensor)});
      continue;
    }
    const auto& [form, tensors, is_donated] = call[expectations.size()];
    Expectation& expected = expectations.emplace_back(Expectation{form});
    if (form == Form::sequence && !input.shape)
      expected.rank = tensors.empty() ? -1 : length(tensors[0].shape);
    if (form == Form::tensor && source.demands().values.contains(input.name))
      expected.bytes.emplace(static_cast<const char*>(tensors[0].data),
                             bytes_of(tensors[0].dtype, tensors[0].shape));
  }
  return expectations;
}

}  // namespace strop::onnx
