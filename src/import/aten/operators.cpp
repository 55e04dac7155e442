#include "import/aten/call.h"

// One row for each ATen operator: its arguments, turned into a call of the operator library.

namespace strop::aten {
namespace {

using namespace ops;
using Table = std::map<std::string, Translation, std::less<>>;

void add(Table& table, std::initializer_list<const char*> names, const Translation& translation) {
  for (const char* name : names) table.emplace(name, translation);
}

Translation unary(Op op) {
  return [op](const Call& c) { return pointwise(op, {c.operand("self")}); };
}

Translation unary(Value (*function)(Value)) {
  return [function](const Call& c) { return function(c.operand("self")); };
}

Translation binary(Op op) {
  return [op](const Call& c) { return pointwise(op, {c.operand("self"), c.operand("other")}); };
}

Value compare(const Call& c, Op op, const char* first, const char* second) {
  const DType common = std::max(c.dtype_of(first), c.dtype_of(second));
  return pointwise(op, {c.operand(first, common), c.operand(second, common)});
}

Value scaled(const Call& c, const char* name) {
  return c.real("alpha") == 1 ? c.operand(name) : c.operand(name) * c.operand("alpha");
}

Value clamped(const Call& c, const char* low, const char* high) {
  const auto bound = [&](const char* name) {
    return c.has(name) ? std::optional(c.operand(name)) : std::nullopt;
  };
  return clamp(c.operand("self"), bound(low), bound(high));
}

void add_arithmetic(Table& t) {
  add(t, {"add.Tensor", "add.Scalar"}, [](const Call& c) { return c.operand("self") + scaled(c, "other"); });
  add(t, {"sub.Tensor", "sub.Scalar"}, [](const Call& c) { return c.operand("self") - scaled(c, "other"); });
  add(t, {"rsub.Tensor", "rsub.Scalar"},
      [](const Call& c) { return c.operand("other") - scaled(c, "self"); });
  add(t, {"mul.Tensor", "mul.Scalar"}, binary(Op::mul));
  add(t, {"div.Tensor", "div.Scalar"}, binary(Op::div));
  add(t, {"minimum.default"}, binary(Op::min));
  add(t, {"maximum.default"}, binary(Op::max));
  add(t, {"neg.default"}, unary(Op::neg));
  add(t, {"abs.default"}, unary(Op::abs));
  add(t, {"sqrt.default"}, unary(Op::sqrt));
  add(t, {"exp.default"}, unary(Op::exp));
  add(t, {"log.default"}, unary(Op::log));
  add(t, {"erf.default"}, unary(Op::erf));
  add(t, {"tanh.default"}, unary(Op::tanh));
  add(t, {"rsqrt.default"}, unary(rsqrt));
  add(t, {"reciprocal.default"}, [](const Call& c) { return 1 / c.operand("self"); });
  add(t, {"pow.Tensor_Scalar"}, [](const Call& c) { return power(c.operand("self"), c.real("exponent")); });
  add(t, {"clamp.default", "clamp.Tensor"}, [](const Call& c) { return clamped(c, "min", "max"); });
  add(t, {"hardtanh.default"}, [](const Call& c) { return clamped(c, "min_val", "max_val"); });
  add(t, {"relu.default"}, unary(relu));
  add(t, {"sigmoid.default"}, unary(sigmoid));
  add(t, {"silu.default"}, unary(silu));
  add(t, {"hardswish.default"}, unary(hard_swish));
  add(t, {"hardsigmoid.default"}, [](const Call& c) { return hard_sigmoid(c.tensor("self"), 1.0 / 6, 0.5); });
  add(t, {"leaky_relu.default"},
      [](const Call& c) { return leaky_relu(c.tensor("self"), c.real("negative_slope")); });
  add(t, {"gelu.default"}, [](const Call& c) { return gelu(c.tensor("self"), c.text("approximate")); });
}

void add_logic(Table& t) {
  add(t, {"eq.Tensor", "eq.Scalar"}, [](const Call& c) { return compare(c, Op::equal, "self", "other"); });
  add(t, {"ne.Tensor", "ne.Scalar"},
      [](const Call& c) { return logical_not(compare(c, Op::equal, "self", "other")); });
  add(t, {"lt.Tensor", "lt.Scalar"}, [](const Call& c) { return compare(c, Op::less, "self", "other"); });
  add(t, {"gt.Tensor", "gt.Scalar"}, [](const Call& c) { return compare(c, Op::less, "other", "self"); });
  add(t, {"le.Tensor", "le.Scalar"},
      [](const Call& c) { return compare(c, Op::less_equal, "self", "other"); });
  add(t, {"ge.Tensor", "ge.Scalar"},
      [](const Call& c) { return compare(c, Op::less_equal, "other", "self"); });
  add(t, {"bitwise_and.Tensor", "bitwise_and.Scalar", "logical_and.default"}, binary(Op::bit_and));
  add(t, {"bitwise_or.Tensor", "bitwise_or.Scalar", "logical_or.default"}, binary(Op::bit_or));
  add(t, {"bitwise_xor.Tensor", "bitwise_xor.Scalar", "logical_xor.default"}, binary(Op::bit_xor));
  add(t, {"logical_not.default"}, unary(logical_not));
  add(t, {"bitwise_not.default"},
      unary([](Value x) { return pointwise(Op::bit_xor, {x, number_like(x, -1)}); }));
  add(t, {"where.self"},
      [](const Call& c) { return where(c.tensor("condition"), c.operand("self"), c.operand("other")); });
  add(t, {"masked_fill.Scalar", "masked_fill.Tensor"},
      [](const Call& c) { return where(c.tensor("mask"), c.operand("value"), c.tensor("self")); });
}

void add_creation(Table& t) {
  const auto filled = [](const char* name) -> Translation {
    return [name](const Call& c) { return expand(c.operand(name), c.result.shape); };
  };
  add(t, {"full.default", "full_like.default"}, filled("fill_value"));
  add(t, {"scalar_tensor.default"}, filled("s"));
  add(t, {"copy.default"}, filled("src"));
  add(t,
      {"_to_copy.default", "clone.default", "alias.default", "detach.default", "lift_fresh_copy.default",
       "expand.default"},
      filled("self"));
  add(t, {"arange.default", "arange.start", "arange.start_step"}, [](const Call& c) {
    const Sym start = c.has("start") ? c.size("start") : 0;
    return cast(range(c.graph, start, c.size("end"), c.has("step") ? c.integer("step") : 1), c.result.dtype);
  });
}

Value concatenate(const Call& c) {
  std::vector<Value> parts;
  for (const std::optional<Value>& part : c.tensors("tensors")) {
    // PyTorch lets a tensor of shape [0] join any other.
    if (part && part->rank() == length(c.result.shape)) parts.push_back(cast(*part, c.result.dtype));
  }
  return concat(parts, c.integer("dim"));
}

Value constant_pad(const Call& c) {
  const Value x = c.tensor("self");
  const Shape counts = c.sizes("pad");  // in pairs, from the last axis backwards
  Shape before(x.rank());
  Shape after(x.rank());
  for (int i = 0; i < length(counts); ++i) (i % 2 == 0 ? before : after).at(x.rank() - 1 - i / 2) = counts[i];
  return pad(x, before, after, c.operand("value")({}));
}

Value advanced_index(const Call& c) {
  int64_t axis = 0;
  std::vector<Value> indices;
  for (const std::optional<Value>& index : c.tensors("indices")) {
    require<Unsupported>(index || indices.empty(), "index tensors must be next to each other");
    if (index) {
      indices.push_back(*index);
    } else {
      ++axis;
    }
  }
  return take(c.tensor("self"), axis, indices, Negative::counts_from_end);
}

void add_movement(Table& t) {
  add(t,
      {"view.default", "_unsafe_view.default", "unsqueeze.default", "squeeze.default", "squeeze.dim",
       "squeeze.dims"},
      [](const Call& c) { return reshape(c.tensor("self"), c.result.shape); });
  add(t, {"permute.default"}, [](const Call& c) { return permute(c.tensor("self"), c.integers("dims")); });
  add(t, {"transpose.int"},
      [](const Call& c) { return transpose(c.tensor("self"), c.integer("dim0"), c.integer("dim1")); });
  add(t, {"t.default"}, [](const Call& c) { return transpose(c.tensor("self"), 0, -1); });
  add(t, {"slice.Tensor"}, [](const Call& c) {
    return slice(c.tensor("self"), c.integer("dim"), c.has("start") ? c.size("start") : 0,
                 c.has("end") ? c.size("end") : INT64_MAX, c.integer("step"));
  });
  add(t, {"select.int"},
      [](const Call& c) { return select(c.tensor("self"), c.integer("dim"), c.size("index")); });
  add(t, {"split_with_sizes.default"},
      [](const Call& c) { return split(c.tensor("self"), c.integer("dim"), c.sizes("split_sizes")); });
  add(t, {"cat.default"}, concatenate);
  add(t, {"constant_pad_nd.default"}, constant_pad);
  add(t, {"index.Tensor"}, advanced_index);
  add(t, {"embedding.default"},
      [](const Call& c) { return take(c.tensor("weight"), 0, {c.tensor("indices")}, Negative::is_error); });
  add(t, {"index_select.default"}, [](const Call& c) {
    return take(c.tensor("self"), c.integer("dim"), {reshape(c.tensor("index"), {-1})}, Negative::is_error);
  });
  add(t, {"gather.default"}, [](const Call& c) {
    return take_along(c.tensor("self"), c.integer("dim"), c.tensor("index"), Negative::is_error);
  });
}

std::vector<int64_t> reduced_axes(const Call& c) {
  const std::vector<int64_t> axes = c.integers("dim");
  return axes.empty() ? all_axes(c.tensor("self")) : axes;
}

KeepDims keep_dims(const Call& c) { return c.flag("keepdim") ? KeepDims::yes : KeepDims::no; }

Translation reduction(Op combine) {
  return
      [combine](const Call& c) { return reduce(combine, c.operand("self"), reduced_axes(c), keep_dims(c)); };
}

Value running_batch_norm(const Call& c) {
  require<Unsupported>(!c.flag("training"), "batch statistics are not implemented: call model.eval()");
  return batch_norm(c.tensor("input"), c.optional_tensor("weight"), c.optional_tensor("bias"),
                    c.tensor("running_mean"), c.tensor("running_var"), c.real("eps"));
}

void add_reductions(Table& t) {
  add(t, {"sum.default", "sum.dim_IntList"}, reduction(Op::add));
  add(t, {"amax.default", "max.default"}, reduction(Op::max));
  add(t, {"amin.default", "min.default"}, reduction(Op::min));
  add(t, {"mean.default", "mean.dim"},
      [](const Call& c) { return mean(c.operand("self"), reduced_axes(c), keep_dims(c)); });
  add(t, {"_softmax.default"},
      [](const Call& c) { return softmax(c.operand("self"), c.integer("dim"), MaskedRow::nan); });
  add(t, {"_safe_softmax.default"},
      [](const Call& c) { return softmax(c.operand("self"), c.integer("dim"), MaskedRow::zeros); });
  add(t, {"_log_softmax.default"},
      [](const Call& c) { return log_softmax(c.operand("self"), c.integer("dim")); });
  add(t, {"native_layer_norm.default"}, [](const Call& c) {
    return layer_norm(c.tensor("input"), -length(c.sizes("normalized_shape")), c.optional_tensor("weight"),
                      c.optional_tensor("bias"), c.real("eps"));
  });
  add(t, {"_native_batch_norm_legit_no_training.default", "native_batch_norm.default"}, running_batch_norm);
}

/// PyTorch lets one number stand for every axis, and an empty stride for the window's size.
Window window_of(const Call& c, int rank) {
  const auto list = [&](const char* name, const Shape& absent) {
    const Shape given = c.sizes(name);
    if (given.empty()) return absent;
    return given.size() == 1 ? Shape(rank, given[0]) : given;
  };
  const Shape size = list("kernel_size", {});
  const Shape padding = list("padding", Shape(rank, 0));
  return {size,    list("stride", size), list("dilation", Shape(rank, 1)), padding,
          padding, c.flag("ceil_mode")};
}

Value convolve(const Call& c) {
  require<Unsupported>(!c.flag("transposed"), "transposed convolution is not implemented");
  const Value x = c.tensor("input");
  return convolution(x, c.tensor("weight"), c.optional_tensor("bias"), window_of(c, x.rank() - 2),
                     c.integer("groups"));
}

Value average(const Call& c) {
  require<Unsupported>(!c.has("divisor_override"), "divisor_override is not implemented");
  return average_pool(c.tensor("self"), window_of(c, 2),
                      c.flag("count_include_pad") ? Divisor::with_padding : Divisor::without_padding);
}

Value scaled_attention(const Call& c) {
  require<Unsupported>(c.real("dropout_p") == 0, "dropout is not implemented");
  return attention(c.tensor("query"), c.tensor("key"), c.tensor("value"),
                   {.mask = c.optional_tensor("attn_mask"),
                    .scale = c.has("scale") ? std::optional(c.real("scale")) : std::nullopt,
                    .causal = c.flag("is_causal")});
}

void add_layers(Table& t) {
  add(t, {"mm.default", "bmm.default"},
      [](const Call& c) { return matmul(c.tensor("self"), c.tensor("mat2")); });
  add(t, {"addmm.default"}, [](const Call& c) {
    return gemm(c.tensor("mat1"), c.tensor("mat2"), c.tensor("self"), c.real("alpha"), c.real("beta"));
  });
  add(t, {"linear.default"},
      [](const Call& c) { return linear(c.tensor("input"), c.tensor("weight"), c.optional_tensor("bias")); });
  add(t, {"scaled_dot_product_attention.default", "_scaled_dot_product_flash_attention_for_cpu.default"},
      scaled_attention);
  add(t, {"convolution.default"}, convolve);
  add(t, {"max_pool2d.default", "max_pool2d_with_indices.default"},
      [](const Call& c) { return max_pool(c.tensor("self"), window_of(c, 2)); });
  add(t, {"avg_pool2d.default"}, average);
  add(t, {"_adaptive_avg_pool2d.default", "adaptive_avg_pool2d.default"},
      [](const Call& c) { return adaptive_average_pool(c.tensor("self"), c.sizes("output_size")); });
}

}  // namespace

const Table& translations() {
  static const Table table = [] {
    Table all;
    for (const auto family :
         {add_arithmetic, add_logic, add_creation, add_movement, add_reductions, add_layers}) {
      family(all);
    }
    return all;
  }();
  return table;
}

}  // namespace strop::aten
