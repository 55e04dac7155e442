#include <cfloat>

#include "import/onnx/call.h"
#include "import/onnx/tensors.h"

// One row for each ONNX operator: its inputs and attributes, turned into a call of the operator library.

namespace strop::onnx {
namespace {

using namespace ops;
using Table = std::map<std::string, Translation, std::less<>>;
using Integers = std::vector<int64_t>;

Translation unary(Op op) {
  return [op](const Call& c) { return pointwise(op, {c.input(0)}); };
}

Translation unary(Value (*function)(Value)) {
  return [function](const Call& c) { return function(c.input(0)); };
}

/// Combines any number of inputs from the left.
Translation folded(Op op) {
  return [op](const Call& c) {
    const std::vector<Value> all = c.all_inputs();
    return std::accumulate(all.begin() + 1, all.end(), all[0],
                           [op](Value a, Value b) { return pointwise(op, {a, b}); });
  };
}

Translation binary(Op op) {
  return [op](const Call& c) { return pointwise(op, c.all_inputs()); };
}

Translation reversed(Op op) {
  return [op](const Call& c) { return pointwise(op, {c.input(1), c.input(0)}); };
}

Value clip(const Call& c) {
  const Value x = c.input(0);
  if (c.opset >= 11) return clamp(x, c.optional_input(1), c.optional_input(2));
  return clamp(x, number_like(x, c.real("min", -FLT_MAX)), number_like(x, c.real("max", FLT_MAX)));
}

Value dropout(const Call& c) {
  require<Unsupported>(!c.optional_input(2) || is_zero(c.scalar(2)), "training mode is not implemented");
  return c.input(0);
}

void add_pointwise(Table& t) {
  for (const auto& [name, op] :
       std::initializer_list<std::pair<const char*, Op>>{{"Add", Op::add},
                                                         {"Sub", Op::sub},
                                                         {"Mul", Op::mul},
                                                         {"Div", Op::div},
                                                         {"And", Op::bit_and},
                                                         {"Or", Op::bit_or},
                                                         {"Xor", Op::bit_xor},
                                                         {"Equal", Op::equal},
                                                         {"Less", Op::less},
                                                         {"LessOrEqual", Op::less_equal}}) {
    t[name] = binary(op);
  }
  t["Sum"] = folded(Op::add);
  t["Min"] = folded(Op::min);
  t["Max"] = folded(Op::max);
  t["Greater"] = reversed(Op::less);
  t["GreaterOrEqual"] = reversed(Op::less_equal);
  t["Neg"] = unary(Op::neg);
  t["Abs"] = unary(Op::abs);
  t["Sqrt"] = unary(Op::sqrt);
  t["Exp"] = unary(Op::exp);
  t["Log"] = unary(Op::log);
  t["Erf"] = unary(Op::erf);
  t["Tanh"] = unary(Op::tanh);
  t["Not"] = unary(logical_not);
  t["Relu"] = unary(relu);
  t["Sigmoid"] = unary(sigmoid);
  t["HardSwish"] = unary(hard_swish);
  t["Reciprocal"] = unary([](Value x) { return 1 / x; });
  t["IsNaN"] = unary([](Value x) { return logical_not(equal(x, x)); });
  t["Identity"] = unary([](Value x) { return x; });
  t["Dropout"] = dropout;
  t["Clip"] = clip;
  t["LeakyRelu"] = [](const Call& c) { return leaky_relu(c.input(0), c.real("alpha", 0.01)); };
  t["HardSigmoid"] = [](const Call& c) {
    return hard_sigmoid(c.input(0), c.real("alpha", 0.2), c.real("beta", 0.5));
  };
  t["Gelu"] = [](const Call& c) { return gelu(c.input(0), c.text("approximate", "none")); };
  t["Pow"] = [](const Call& c) {
    return power(c.input(0), strop::cast(c.scalar(1), DType::float32)->value.real);
  };
  t["Where"] = [](const Call& c) { return where(c.input(0), c.input(1), c.input(2)); };
  t["Cast"] = [](const Call& c) { return cast(c.input(0), dtype_of(c.integer("to"))); };
  t["CastLike"] = [](const Call& c) { return cast(c.input(0), c.input(1).dtype()); };
}

Value constant_of(const Call& c) {
  require(c.operation.attributes.size() == 1, "it needs exactly one attribute");
  const auto& [name, attribute] = *c.operation.attributes.begin();
  if (attribute.tensor) return c.add_tensor(*attribute.tensor);
  const bool real = name.starts_with("value_float");
  require<Unsupported>(real || name.starts_with("value_int"), "attribute '{}' is not implemented", name);
  Tensor tensor;
  tensor.element_type = real ? 1 : 7;
  tensor.floats = attribute.floats;
  tensor.integers = attribute.integers;
  if (name.ends_with('s')) tensor.shape = {length(tensor.floats) + length(tensor.integers)};
  return c.add_tensor(tensor);
}

Value constant_of_shape(const Call& c) {
  const Attribute* given = c.attribute("value");
  if (given == nullptr || !given->tensor) return full(c.graph, c.sizes(0), literal(DType::float32, 0.0));
  return full(c.graph, c.sizes(0), reshape(c.add_tensor(*given->tensor), {})({}));
}

Value range_of(const Call& c) {
  const Sym step = c.sizes(2).at(0);
  require<Unsupported>(step.is_constant(), "its step must be constant");
  return cast(range(c.graph, c.sizes(0).at(0), c.sizes(1).at(0), step.constant()), c.input(0).dtype());
}

void add_creation(Table& t) {
  t["Constant"] = constant_of;
  t["ConstantOfShape"] = constant_of_shape;
  t["Range"] = range_of;
  t["Shape"] = [](const Call& c) {
    return slice(sizes_vector(c.graph, c.input(0).shape()), 0, c.integer("start", 0),
                 c.integer("end", INT64_MAX), 1);
  };
}

Value reshaped(const Call& c) {
  const Value x = c.input(0);
  Shape shape = c.sizes(1);
  for (int axis = 0; axis < std::min(length(shape), x.rank()); ++axis) {
    if (shape[axis] == 0 && c.integer("allowzero", 0) == 0) shape[axis] = x.size(axis);
  }
  return reshape(x, shape);
}

/// A matrix whose rows are the axes before `axis`.
Value as_matrix(Value x, int64_t axis) {
  const auto middle = x.shape().begin() + (axis == x.rank() ? axis : resolve_axis("flatten", axis, x.rank()));
  return reshape(x, {product({x.shape().begin(), middle}), product({middle, x.shape().end()})});
}

Value transposed(const Call& c) {
  const Integers forwards = all_axes(c.input(0));
  return permute(c.input(0), c.integers("perm").value_or(Integers(forwards.rbegin(), forwards.rend())));
}

Value squeezed(const Call& c) {
  const Value x = c.input(0);
  std::optional<Integers> named = c.integers("axes", 1);
  if (named && named->empty()) named.reset();
  Shape shape = x.shape();
  for (const int64_t axis : named.value_or(all_axes(x))) {
    Sym& size = shape[resolve_axis("squeeze", axis, x.rank())];
    if (named)
      size =
          unify(c.graph, 1, size, fmt::format("squeeze: axis {} has size {}", axis, c.graph.describe(size)));
    if (!size.is_constant())
      c.graph.expect(size - 2, "squeeze without axes cannot drop a symbolic size of 1");
  }
  return squeeze(reshape(x, shape), named.value_or(all_axes(x)));
}

Value sliced(const Call& c) {
  Value x = c.input(0);
  const Shape starts = c.sizes("starts", 1).value_or(Shape());
  const Shape ends = c.sizes("ends", 2).value_or(Shape());
  const Integers axes = c.integers("axes", 3).value_or(all_axes(x));
  const Integers steps = c.integers("steps", 4).value_or(Integers(starts.size(), 1));
  for (size_t i = 0; i < starts.size(); ++i) {
    // Unlike Python, ONNX clamps a start that lies before the front to the first element.
    const Sym front = -x.size(resolve_axis("slice", axes.at(i), x.rank()));
    const bool early = starts[i].is_constant() && starts[i].constant() < 0;
    const Sym start = early ? max(std::max(starts[i].constant(), INT64_MIN / 4), min(front, -1)) : starts[i];
    x = slice(x, axes[i], start, ends.at(i), steps.at(i));
  }
  return x;
}

Values split_up(const Call& c) {
  const Value x = c.input(0);
  const int axis = resolve_axis("split", c.integer("axis", 0), x.rank());
  const int count = length(c.operation.outputs);
  Shape even(count, ceil_div(x.size(axis), count));
  even.back() = x.size(axis) - even.back() * (count - 1);
  return split(x, axis, c.sizes("split", 1).value_or(even));
}

Value padded(const Call& c) {
  const Value x = c.input(0);
  require<Unsupported>(c.text("mode", "constant") == "constant", "mode '{}' is not implemented",
                       c.text("mode", ""));
  const Shape counts = c.sizes("pads", 1).value_or(Shape());
  const Integers axes = c.integers("axes", 3).value_or(all_axes(x));
  require(counts.size() == 2 * axes.size(), "it needs two counts for each axis");
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = resolve_axis("pad", axes[i], x.rank());
    before[axis] = counts[i];
    after[axis] = counts[axes.size() + i];
  }
  return pad(x, before, after,
             reshape(c.optional_input(2).value_or(number_like(x, c.real("value", 0))), {})({}));
}

Value gather_nd(const Call& c) {
  require<Unsupported>(c.integer("batch_dims", 0) == 0, "batch_dims is not implemented");
  const Value tuples = c.input(1);
  require<Unsupported>(tuples.size(-1).is_constant(), "the last size of its indices must be fixed");
  std::vector<Value> indices;
  for (int64_t i = 0; i < std::min<int64_t>(tuples.size(-1).constant(), c.input(0).rank() + 1); ++i) {
    indices.push_back(select(tuples, -1, i));
  }
  return take(c.input(0), 0, indices, Negative::counts_from_end);
}

void add_movement(Table& t) {
  t["Reshape"] = reshaped;
  t["Flatten"] = [](const Call& c) { return as_matrix(c.input(0), c.integer("axis", 1)); };
  t["Transpose"] = transposed;
  t["Squeeze"] = squeezed;
  t["Unsqueeze"] = [](const Call& c) {
    return unsqueeze(c.input(0), c.integers("axes", 1).value_or(Integers()));
  };
  t["Expand"] = [](const Call& c) { return expand(c.input(0), c.sizes(1)); };
  t["Slice"] = sliced;
  t["Split"] = split_up;
  t["Concat"] = [](const Call& c) { return concat(c.all_inputs(), c.integer("axis")); };
  t["Pad"] = padded;
  t["GatherND"] = gather_nd;
  t["Gather"] = [](const Call& c) {
    return take(c.input(0), c.integer("axis", 0), {c.input(1)}, Negative::counts_from_end);
  };
  t["GatherElements"] = [](const Call& c) {
    return take_along(c.input(0), c.integer("axis", 0), c.input(1), Negative::counts_from_end);
  };
}

Translation reduction(const std::function<Value(Value, const Integers&, KeepDims)>& function) {
  return [function](const Call& c) {
    Integers axes = c.integers("axes", 1).value_or(Integers());
    if (axes.empty() && c.integer("noop_with_empty_axes", 0) == 0) axes = all_axes(c.input(0));
    return function(c.input(0), axes, c.integer("keepdims", 1) != 0 ? KeepDims::yes : KeepDims::no);
  };
}

Translation reduction(Op combine) {
  return reduction(
      [combine](Value x, const Integers& axes, KeepDims keep) { return reduce(combine, x, axes, keep); });
}

/// Before opset 13, the softmaxes work on all the axes from `axis` on, as one.
Translation along_rows(Value (*function)(Value, int64_t)) {
  return [function](const Call& c) {
    const Value x = c.input(0);
    const int axis = resolve_axis("softmax", c.integer("axis", c.opset >= 13 ? -1 : 1), x.rank());
    if (c.opset >= 13 || axis == x.rank() - 1) return function(x, axis);
    return reshape(function(as_matrix(x, axis), 1), x.shape());
  };
}

Value running_batch_norm(const Call& c) {
  require<Unsupported>(c.integer("training_mode", 0) == 0 && c.integer("spatial", 1) == 1,
                       "only running statistics for each channel are implemented");
  return batch_norm(c.input(0), c.input(1), c.input(2), c.input(3), c.input(4), c.real("epsilon", 1e-5));
}

void add_reductions(Table& t) {
  t["ReduceSum"] = reduction(Op::add);
  t["ReduceMax"] = reduction(Op::max);
  t["ReduceMin"] = reduction(Op::min);
  t["ReduceMean"] = reduction(mean);
  t["Softmax"] = along_rows([](Value x, int64_t axis) { return softmax(x, axis, MaskedRow::nan); });
  t["LogSoftmax"] = along_rows(log_softmax);
  t["BatchNormalization"] = running_batch_norm;
  t["LayerNormalization"] = [](const Call& c) {
    return layer_norm(c.input(0), c.integer("axis", -1), c.input(1), c.optional_input(2),
                      c.real("epsilon", 1e-5));
  };
}

Shape spatial_sizes(Value x) {
  require(x.rank() >= 3, "shape {} has no spatial axis", x.graph->describe(x.shape()));
  return {x.shape().begin() + 2, x.shape().end()};
}

Window window_of(const Call& c, const Shape& size) {
  const Shape space = spatial_sizes(c.input(0));
  const int rank = length(space);
  const Shape pads = c.sizes("pads").value_or(Shape(2 * space.size()));
  require(length(pads) == 2 * rank, "it needs two pads for each of {} spatial axes", rank);
  const std::string automatic = c.text("auto_pad", "NOTSET");
  require(contains(std::array{"", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}, automatic),
          "unknown auto_pad '{}'", automatic);
  Window window{size,
                c.sizes("strides").value_or(Shape(rank, 1)),
                c.sizes("dilations").value_or(Shape(rank, 1)),
                {pads.begin(), pads.begin() + rank},
                {pads.begin() + rank, pads.end()},
                c.integer("ceil_mode", 0) != 0};
  for (int i = 0; i < rank && automatic.starts_with("SAME"); ++i) {
    const Sym last = (space[i] - 1) / window.stride.at(i) * window.stride[i];
    const Sym total = max(last + (size.at(i) - 1) * window.dilation.at(i) + 1 - space[i], 0);
    window.pad_before[i] = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pad_after[i] = total - window.pad_before[i];
  }
  return window;
}

Window pooling_window(const Call& c) { return window_of(c, c.sizes("kernel_shape").value_or(Shape())); }

Value general_matmul(const Call& c) {
  const auto operand = [&](size_t position, const char* flag) {
    return c.integer(flag, 0) != 0 ? transpose(c.input(position), -1, -std::min(c.input(position).rank(), 2))
                                   : c.input(position);
  };
  return gemm(operand(0, "transA"), operand(1, "transB"), c.optional_input(2), c.real("alpha", 1),
              c.real("beta", 1));
}

void add_layers(Table& t) {
  t["MatMul"] = [](const Call& c) { return matmul(c.input(0), c.input(1)); };
  t["Gemm"] = general_matmul;
  t["Conv"] = [](const Call& c) {
    return convolution(c.input(0), c.input(1), c.optional_input(2), window_of(c, spatial_sizes(c.input(1))),
                       c.integer("group", 1));
  };
  t["MaxPool"] = [](const Call& c) { return max_pool(c.input(0), pooling_window(c)); };
  t["AveragePool"] = [](const Call& c) {
    return average_pool(
        c.input(0), pooling_window(c),
        c.integer("count_include_pad", 0) != 0 ? Divisor::with_padding : Divisor::without_padding);
  };
  t["GlobalAveragePool"] =
      unary([](Value x) { return adaptive_average_pool(x, Shape(spatial_sizes(x).size(), 1)); });
}

}  // namespace

const Table& translations() {
  static const Table table = [] {
    Table all;
    for (const auto family : {add_pointwise, add_creation, add_movement, add_reductions, add_layers})
      family(all);
    return all;
  }();
  return table;
}

}  // namespace strop::onnx
