#include "import/onnx/inputs.h"

#include "base/text.h"
#include "import/onnx/tensors.h"
#include "ir/ports.h"

namespace strop::onnx {
namespace {

using Input = Inputs::Input;
using Names = std::set<std::string>;
using NamedSizes = std::map<std::string, int64_t>;

/// A call is compared with the compiled variants by at most this many bytes of an input.
constexpr int64_t most_demanded_bytes = 1024;

/// Dimensions of one name are tied, so a name that is made up must not be among those that are `taken`.
std::string unused_prefix(const std::string& input, std::set<std::string>& taken) {
  std::string prefix = input + "_";
  while (!taken.insert(prefix).second) prefix += "_";
  return prefix;
}

/// The names of the inputs' dimensions, without the digits at their ends.
std::set<std::string> declared_prefixes(const Body& graph) {
  std::set<std::string> prefixes;
  for (const Declaration& input : graph.inputs) {
    for (const auto& [size, name] : input.shape.value_or(std::vector<Dimension>()))
      prefixes.insert(name.substr(0, name.find_last_not_of("0123456789") + 1));
  }
  return prefixes;
}

/// Its declared dimensions, or else `rank` dynamic ones. Each dynamic one gets a name, which is its own if
/// the declared one is `untied`.
std::vector<Dimension> dimensions_of(const Input& input, size_t rank, const Names& untied = {}) {
  std::vector<Dimension> shape = input.shape.value_or(std::vector<Dimension>(rank));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].name.empty() || shape[axis].name == "?" || untied.contains(shape[axis].name))
      shape[axis].name = input.prefix + std::to_string(axis);
  }
  return shape;
}

void untie(std::vector<Input>& inputs, const Names& names) {
  for (Input& input : inputs) {
    if (input.shape) input.shape = dimensions_of(input, 0, names);
  }
}

/// Converters write this for any size that they do not know.
bool repeats_none(const Input& input) {
  return input.shape && std::ranges::count(*input.shape, "None", &Dimension::name) > 1;
}

/// The names to which `shapes` gives several values.
Names contradicted(const std::vector<Input>& inputs, const InputShapes& shapes) {
  Names names;
  NamedSizes sizes;
  for (const Input& input : inputs) {
    if (!input.shape || !shapes.contains(input.name)) continue;
    const std::vector<Dimension>& declared = *input.shape;
    const std::vector<int64_t>& given = shapes.at(input.name);
    for (size_t axis = 0; axis < std::min(given.size(), declared.size()); ++axis) {
      const auto& [size, name] = declared[axis];
      if (size < 0 && sizes.try_emplace(name, given[axis]).first->second != given[axis]) names.insert(name);
    }
  }
  return names;
}

/// The value that `shapes` gives to each name of a dimension. An input of unknown rank takes that of its
/// shape.
NamedSizes named_sizes(std::vector<Input>& inputs, const InputShapes& shapes) {
  NamedSizes sizes;
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(inputs, name, &Input::name);
    require<InputError>(input != inputs.end(), "there is no input '{}'; the inputs are {}", name,
                        join(inputs, [](const Input& known) { return known.name; }));
    const std::vector<Dimension>& declared = input->shape.emplace(dimensions_of(*input, shape.size()));
    bool fits = shape.size() == declared.size();
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const Dimension& dimension = declared[axis];
      fits = dimension.size < 0 ? shape[axis] >= 0 : shape[axis] == dimension.size;
      if (dimension.size < 0) sizes[dimension.name] = shape[axis];
    }
    const auto show = [&](const Dimension& d) { return d.size < 0 ? d.name : std::to_string(d.size); };
    require<InputError>(fits, "input '{}' cannot have shape {}: the model takes [{}]", name, bracketed(shape),
                        join(declared, show));
  }
  return sizes;
}

void fix(std::vector<Input>& inputs, const NamedSizes& sizes) {
  for (Input& input : inputs) {
    if (!input.shape) continue;
    for (Dimension& dimension : *input.shape) {
      if (dimension.size < 0 && sizes.contains(dimension.name)) dimension.size = sizes.at(dimension.name);
    }
  }
}

/// Notes for each name whether the operators that read it only append to it.
void find_appended(const Body& body, std::map<std::string, bool>& appended) {
  for (const Operation& operation : body.operations) {
    for (size_t i = 0; i < operation.inputs.size() && operation.type != "Shape"; ++i) {
      const bool is_past = operation.type.ends_with("Attention") && i >= 3;  // after query, key and value
      bool& only = appended.try_emplace(operation.inputs[i], true).first->second;
      only = only && (operation.type == "Concat" || is_past);
    }
    for (const auto& [name, attribute] : operation.attributes) {
      if (attribute.graph) find_appended(*attribute.graph, appended);
    }
  }
}

/// A cache of past keys starts empty, and its first call should need no compilation of its own. Elsewhere a
/// size that is at least 1 gives simpler code.
std::set<std::string> sizes_of_caches(const Body& graph, const std::vector<Input>& inputs) {
  std::map<std::string, bool> appended;
  find_appended(graph, appended);
  Names names;
  Names others;
  for (const Input& input : inputs) {
    for (size_t axis = 0; const Dimension& dimension : dimensions_of(input, 0))
      (appended[input.name] ? names : others).insert({dimension.name, input.prefix + std::to_string(axis++)});
  }
  for (const std::string& name : others) names.erase(name);
  return names;
}

void require_suitable(const Input& input, const Argument& argument) {
  if (argument.form == Form::nothing) {
    require<InputError>(input.is_optional || input.has_initializer, "input '{}' is missing", input.name);
    return;
  }
  require<InputError>(input.is_sequence == (argument.form == Form::sequence), "input '{}' must be {}",
                      input.name, input.is_sequence ? "a list of arrays" : "one array");
  for (const TensorView& tensor : argument.tensors) {
    require<InputError>(tensor.dtype == input.dtype, "input '{}' has type {}, but the model takes {}",
                        input.name, name_of(tensor.dtype), name_of(input.dtype));
  }
}

/// With no example, a leading dimension is taken for a batch of one and any other for a sequence or a side.
int64_t default_hint(size_t axis) { return axis == 0 ? 1 : 128; }

}  // namespace

Inputs::Inputs(const Body& graph, const ImportOptions& options) {
  std::set<std::string> prefixes = declared_prefixes(graph);
  for (const Declaration& declared : graph.inputs) {
    const DType dtype = within(fmt::format("input '{}'", declared.name), [&] {
      require<Unsupported>(declared.element_type != 0, "it is not a tensor, or a sequence of tensors");
      for (const Dimension& dimension : declared.shape.value_or(std::vector<Dimension>()))
        require(dimension.size < addressable_bytes, "its size {} overflows", dimension.size);
      return dtype_of(declared.element_type);
    });
    Input& input = inputs_.emplace_back(Input{declared, dtype, graph.initializers.contains(declared.name),
                                              unused_prefix(declared.name, prefixes)});
    if (input.shape) input.shape = dimensions_of(input, 0);
  }
  std::ranges::stable_partition(inputs_, [](const Input& input) { return !input.has_initializer; });
  fix(inputs_, options.named);
  if (std::ranges::any_of(inputs_, repeats_none)) untie(inputs_, {"None"});
  untie(inputs_, contradicted(inputs_, options.fixed));
  untie(inputs_, contradicted(inputs_, options.examples));
  may_be_empty_ = sizes_of_caches(graph, inputs_);
  std::vector<Input> with_example_ranks = inputs_;
  examples_ = named_sizes(with_example_ranks, options.examples);
  fix(inputs_, named_sizes(inputs_, options.fixed));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::vector<Dimension> shape = dimensions_of(inputs_[i], 0);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      guesses_.try_emplace(shape[axis].name, default_hint(axis));
      if (shape[axis].size < 0 && !inputs_[i].is_sequence) shared_[shape[axis].name].emplace_back(i, axis);
    }
  }
  std::erase_if(shared_, [](const auto& entry) { return entry.second.size() < 2; });
}

std::optional<std::vector<int64_t>> Inputs::typical_shape(const Input& input) const {
  if (!input.shape) return std::nullopt;
  std::vector<int64_t> shape;
  for (const auto& [size, name] : *input.shape)
    shape.push_back(size >= 0 ? size : (examples_.contains(name) ? examples_ : guesses_).at(name));
  return shape;
}

Names Inputs::untied_in(std::span<const Argument> call, const Demands& demands) const {
  Names names;
  for (const auto& [name, places] : shared_) {
    bool differ = demands.unties_all;
    std::optional<int64_t> last;
    for (const auto& [input, axis] : places) {
      if (call.empty() || call[input].tensors.empty() || axis >= call[input].tensors[0].shape.size())
        continue;
      const int64_t size = call[input].tensors[0].shape[axis];
      differ = differ || std::exchange(last, size).value_or(size) != size;
    }
    if (differ) names.insert(name);
  }
  return names;
}

bool Inputs::is_fixed_by_call(const Dimension& dimension, int64_t size, const Demands& demands,
                              FixedSizes fixed) const {
  if (dimension.size >= 0) return false;
  if (fixed == FixedSizes::all || (fixed == FixedSizes::ones && size == 1)) return true;
  return size > largest_size || (size == 0 && !may_be_empty_.contains(dimension.name)) ||
         demands.sizes.contains(dimension.name);
}

std::string Inputs::variant_of(std::span<const Argument> call, const Demands& demands,
                               FixedSizes fixed) const {
  std::string key;
  const Names untied = untied_in(call, demands);
  if (!demands.unties_all) {
    for (const std::string& name : untied) key += fmt::format("{:?} differs;", name);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Input& input = inputs_[i];
    require_suitable(input, call[i]);
    if ((call[i].form == Form::nothing) != input.has_initializer) key += fmt::format("{} is unusual;", i);
    if (call[i].tensors.empty()) continue;
    const TensorView& tensor = call[i].tensors[0];
    if (!input.shape) key += fmt::format("{} has rank {};", i, tensor.shape.size());
    if (input.is_sequence) continue;
    const bool is_as_declared = input.shape && untied.empty();
    const std::vector<Dimension> renamed =
        is_as_declared ? std::vector<Dimension>() : dimensions_of(input, tensor.shape.size(), untied);
    const std::vector<Dimension>& dimensions = input.shape && is_as_declared ? *input.shape : renamed;
    for (size_t axis = 0; axis < std::min(dimensions.size(), tensor.shape.size()); ++axis) {
      if (is_fixed_by_call(dimensions[axis], tensor.shape[axis], demands, fixed))
        key += fmt::format("{}.{} is {};", i, axis, tensor.shape[axis]);
    }
    if (!demands.values.contains(input.name)) continue;
    const int64_t bytes = bytes_of(tensor.dtype, tensor.shape);
    require<Unsupported>(bytes <= most_demanded_bytes,
                         "input '{}' decides axes or a count, so it may have only {} bytes", input.name,
                         most_demanded_bytes);
    key += fmt::format("{} is {}{};", i, bracketed(tensor.shape),
                       std::string_view(static_cast<const char*>(tensor.data), bytes));
  }
  return key;
}

bool Inputs::are_settled(const Demands& demands) const {
  return demands.values.empty() && demands.sizes.empty() &&
         std::ranges::all_of(inputs_,
                             [](const Input& input) { return input.shape || input.has_initializer; });
}

std::map<std::string, Item> Inputs::add_to(FlowBuilder& builder, Flow& flow, std::span<const Argument> call,
                                           const Demands& demands, FixedSizes fixed) const {
  Graph& graph = builder.graph;
  const Names untied = untied_in(call, demands);
  std::map<std::string, Sym> sizes;
  const auto size_for = [&](const Dimension& dimension, size_t axis, const TensorView* given) -> Sym {
    const auto& [size, name] = dimension;
    const bool is_given = given != nullptr && axis < given->shape.size();
    if (size >= 0) return size;
    if (sizes.contains(name)) return sizes[name];
    if (is_given && is_fixed_by_call(dimension, given->shape[axis], demands, fixed))
      return sizes[name] = given->shape[axis];
    const int64_t hint = examples_.contains(name) ? examples_.at(name) : (is_given ? given->shape[axis] : 0);
    return sizes[name] = graph.add_size(name, may_be_empty_.contains(name) ? 0 : 1, largest_size,
                                        hint > 0 ? std::min(hint, largest_size) : default_hint(axis));
  };
  std::map<std::string, Item> items;
  for (int i = 0; i < length(inputs_); ++i) {
    const Input& input = inputs_[i];
    if (call.empty() ? input.has_initializer : call[i].form == Form::nothing) {
      if (!input.has_initializer) items[input.name] = {};
      continue;
    }
    const TensorView* given = call.empty() || call[i].tensors.empty() ? nullptr : call[i].tensors.data();
    OpenShape shape;
    for (const Dimension& dimension :
         dimensions_of(input, given != nullptr ? given->shape.size() : 0, untied))
      shape.push_back(input.is_sequence ? std::nullopt
                                        : std::optional(size_for(dimension, shape.size(), given)));
    graph.origin = input.name;
    const bool has_rank = input.shape || given != nullptr;
    items[input.name] = builder.add_parameter({input.is_sequence ? Form::sequence : Form::tensor, input.dtype,
                                               has_rank ? std::optional(shape) : std::nullopt});
    flow.arguments.push_back(i);
    if (input.is_sequence) continue;
    flow.signature.inputs.push_back(port_of(graph, input.name, graph.nodes.back(), graph.nodes.back().order));
    if (given != nullptr && demands.values.contains(input.name))
      items[input.name] = add_constant(graph, *given);
  }
  return items;
}

}  // namespace strop::onnx
