#include <cmath>
#include <ranges>

#include "import/onnx/call.h"

// Products of matrices, convolutions and pooling.

namespace strop::onnx {
namespace {

using namespace ops;

Shape spatial_sizes(Value x) {
  require(x.rank() >= 3, "shape {} has no spatial axis", x.graph->describe(x.shape()));
  return {x.shape().begin() + 2, x.shape().end()};
}

std::string padding_rule(const Call& c) {
  return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

/// With the pads that are given, whatever `auto_pad` says.
Window plain_window(const Call& c, const Shape& size) {
  const int rank = length(size);
  const auto list = [&](const char* name, int count, int64_t absent) {
    const Integers values = c.integers(name).value_or(Integers());
    require(values.empty() || length(values) == count, "attribute '{}' needs {} values", name, count);
    for (const int64_t value : values)
      require(value >= absent && value <= largest_size, "attribute '{}' cannot be {}", name, value);
    return values.empty() ? Shape(count, absent) : Shape(values.begin(), values.end());
  };
  const Shape pads = padding_rule(c) == "VALID" ? Shape(2 * size.size()) : list("pads", 2 * rank, 0);
  return {size,
          list("strides", rank, 1),
          list("dilations", rank, 1),
          {pads.begin(), pads.begin() + rank},
          {pads.begin() + rank, pads.end()},
          c.flag("ceil_mode")};
}

Sym reach_of(const Window& window, int axis) { return (window.size[axis] - 1) * window.dilation[axis] + 1; }

void share_padding(Window& window, int axis, const Sym& total, bool more_after) {
  window.pad_before[axis] = more_after ? total / 2 : total - total / 2;
  window.pad_after[axis] = total - window.pad_before[axis];
}

Window window_of(const Call& c, const Shape& size) {
  const Shape space = spatial_sizes(c.input(0));
  require(size.size() == space.size(), "a window of {} axes does not suit {} spatial axes", size.size(),
          space.size());
  Window window = plain_window(c, size);
  const std::string rule = padding_rule(c);
  for (int i = 0; i < length(size) && rule.starts_with("SAME"); ++i) {
    const Sym last = (space[i] - 1) / window.stride[i] * window.stride[i];
    share_padding(window, i, max(last + reach_of(window, i) - space[i], 0), rule == "SAME_UPPER");
  }
  return window;
}

/// ONNX Runtime rounds the number of steps towards zero. So a window that overhangs the padded input by less
/// than its stride gives one result, as with more padding.
Window with_overhang(const Call& c, Window window) {
  for (int i = 0; i < length(window.size) && !window.ceil_mode; ++i) {
    const Sym padded = c.input(0).size(2 + i) + window.pad_before[i] + window.pad_after[i];
    const Sym slack = padded - reach_of(window, i);
    if (window.stride[i] == 1 || c.flow.assume(slack)) continue;
    c.graph.expect(slack + window.stride[i] - 1, fmt::format("pool: shape {} is smaller than the window",
                                                             c.graph.describe(c.input(0).shape())));
    window.pad_after[i] = window.pad_after[i] + max(-slack, 0);
  }
  return window;
}

Pools pools_of(const Call& c, Value x) {
  const Window window = with_overhang(c, window_of(c, c.required_sizes("kernel_shape")));
  // The standard's tests count the taps that overhang the padding here, and ONNX Runtime does not.
  require<Unsupported>(!c.flag("count_include_pad") || !window.ceil_mode || product(window.dilation) == 1,
                       "dilations are not implemented together with ceil_mode and count_include_pad");
  return sliding_pools(x, window,
                       c.flag("count_include_pad") ? Divisor::with_padding : Divisor::without_padding);
}
Pools global_pools(Value x) { return adaptive_pools(x, Shape(spatial_sizes(x).size(), 1)); }

/// The sizes that a window's results were made from, without padding.
Shape sizes_before(const Window& window, const Shape& space) {
  Shape sizes;
  for (int i = 0; i < length(window.size); ++i)
    sizes.push_back((space.at(i) - 1) * window.stride[i] + reach_of(window, i) - window.pad_before[i] -
                    window.pad_after[i]);
  return sizes;
}

Value transposed(const Call& c) {
  const Shape space = spatial_sizes(c.input(0));
  Window window = plain_window(c, spatial_sizes(c.input(1, c.input(0).rank())));
  const Shape extra = c.sizes("output_padding").value_or(Shape(space.size()));
  const std::optional<Shape> wanted = c.sizes("output_shape");
  const std::string rule = padding_rule(c);
  Shape sizes = sizes_before(window, space);
  for (int i = 0; i < length(space); ++i) {
    sizes[i] = sizes[i] + extra.at(i);
    if (!wanted && !rule.starts_with("SAME")) continue;
    const Sym full = sizes[i] + window.pad_before[i] + window.pad_after[i];
    sizes[i] =
        wanted ? wanted->at(wanted->size() - space.size() + i) : min(space[i] * window.stride[i], full);
    share_padding(window, i, max(full - sizes[i], 0), rule == "SAME_UPPER");
  }
  return transposed_convolution(c.input(0), c.input(1), c.optional_input(2), window, c.count("group", 1),
                                sizes);
}

Value deformed(const Call& c) {
  const Value weight = c.input(1, c.input(0).rank());
  return deformed_convolution(c.input(0), weight, c.optional_input(3), plain_window(c, spatial_sizes(weight)),
                              c.count("group", 1),
                              {c.input(2), c.optional_input(4), c.count("offset_group", 1)});
}

Items causal_convolution(const Call& c) {
  const Value x = c.input(0, 3);
  const Sym dilation = c.count("dilation", 1);
  const Sym history = (c.input(1, 3).size(2) - 1) * dilation;
  const Value past =
      c.has_input(3) ? c.input(3) : full(c.graph, {x.size(0), x.size(1), history}, literal(x.dtype(), 0.0));
  const Value all = concat({past, x}, 2);
  const Value sums = x.size(2) == 0 ? x
                                    : convolution(all, c.input(1), c.optional_input(2),
                                                  {{}, {1}, {dilation}, {0}, {0}}, c.constant(x.size(1)));
  return {c.choice("activation", {"none", "silu", "swish"}) == "none" ? sums : silu(sums),
          slice(all, 2, x.size(2), INT64_MAX, 1)};
}

/// The second result counts over the whole input, with the spatial axes reversed if `storage_order` is 1.
Items max_pooled(const Call& c) {
  const Value x = c.input(0);
  const Pools pools = pools_of(c, x);
  if (c.operation.outputs.size() < 2) return pool_maximum(pools);
  const Shape space = spatial_sizes(x);
  Value rest = pool_maximum_position(pools);
  Value position = positions_along(rest, 0) * whole(x, x.size(1)) + positions_along(rest, 1);
  if (!c.flag("storage_order")) return {pool_maximum(pools), position * whole(x, product(space)) + rest};
  for (const Sym& size : std::views::reverse(space)) {
    position = position * whole(x, size) + remainder(rest, whole(x, size), Rounding::to_zero);
    rest = rest / whole(x, size);
  }
  return {pool_maximum(pools), position};
}

Value unpooled(const Call& c) {
  const Value x = c.input(0);
  Shape shape = sizes_before(plain_window(c, c.required_sizes("kernel_shape")), spatial_sizes(x));
  shape.insert(shape.begin(), {x.size(0), x.size(1)});
  if (c.has_input(2)) shape = c.sizes(2);
  const Value zeros = full(c.graph, {product(shape)}, literal(x.dtype(), 0.0));
  return reshape(scatter(indexed(zeros, 0, {c.input(1)}, Negative::is_error), Op::select, x), shape);
}

Value norm_pooled(const Call& c, const std::function<Pools(Value)>& pools) {
  const auto p = static_cast<double>(c.count("p", 2));
  return power(pool_sum(pools(power(abs(c.input(0)), p))), 1 / p);
}

Value columns_to_image(const Call& c) {
  const Value x = c.input(0, 3);
  const Window window = plain_window(c, c.sizes(2));
  const Sym taps = product(window.size);
  const Shape image = c.sizes(1);
  require(image.size() == window.size.size(), "the image and the blocks differ in their number of axes");
  unify(c.graph, x.size(1), x.size(1) / taps * taps, "the columns do not hold whole blocks");
  return from_patches(x, image, window);
}

Value general_matmul(const Call& c) {
  const Value a = c.flag("transA") && c.input(0).rank() > 1 ? transpose(c.input(0), -2, -1) : c.input(0);
  const Value b = c.flag("transB") ? transpose(c.input(1, 2), 0, 1) : c.input(1, 2);
  const Value shaped = full(c.graph, matmul(a, b).shape(), index_value(0));
  const std::optional<Value> bias =
      c.has_input(2) ? std::optional(c.flow.aligned({shaped, c.input(2)})[1]) : std::nullopt;
  const double alpha = c.real("alpha", 1);
  const double beta = c.real("beta", 1);
  if (is_float(a.dtype()) || (alpha == std::trunc(alpha) && beta == std::trunc(beta)))
    return gemm(a, b, bias, alpha, beta);
  const Value scaled = cast(matmul(a, b), DType::float64) * alpha;
  return cast(bias ? scaled + cast(*bias, DType::float64) * beta : scaled, a.dtype());
}

Value grouped_matmul(const Call& c) {
  const Value x = c.input(0, 2);
  const Value weights = c.flag("transB") ? transpose(c.input(1, 3), 1, 2) : c.input(1, 3);
  const Value groups = c.input(2, 2);
  const Selection chosen = indexed(weights, 0, {groups}, Negative::is_error);
  const Shape shape{unify(c.graph, x.size(0), groups.size(0), "it needs groups for each row"), groups.size(1),
                    weights.size(2)};
  const Value sums = reduce(
      c.graph, Op::add, shape,
      {unify(c.graph, x.size(1), weights.size(1), "the weights do not suit the input")},
      [&](const Index& i, const Index& r) {
        return apply(Op::fma,
                     {x({i[0], r[0]}), chosen.element({i[0], i[1], r[0], i[2]}), literal(x.dtype(), 0.0)});
      });
  return c.has_input(3) ? sums + take(c.input(3, 2), 0, {groups}, Negative::is_error) : sums;
}

}  // namespace

void add_layers(Table& t) {
  t["MatMul"] = [](const Call& c) {
    const std::vector<Value> x = c.flow.aligned({c.input(0), c.input(1)}, 2);
    return matmul(x[0], x[1]);
  };
  t["Gemm"] = in_float32(general_matmul);
  t["GroupedMatMul"] = in_float32(grouped_matmul);
  t["Einsum"] = [](const Call& c) {
    c.require_attribute("equation");
    return einsum(c.text("equation", ""), c.all_inputs());
  };
  t["Det"] = in_float32([](const Call& c) { return determinant(lu_factors(c.input(0))); });
  t["Conv"] = in_float32([](const Call& c) {
    return convolution(c.input(0), c.input(1), c.optional_input(2), window_of(c, spatial_sizes(c.input(1))),
                       c.count("group", 1));
  });
  t["ConvTranspose"] = in_float32(transposed);
  t["DeformConv"] = in_float32(deformed);
  t["CausalConvWithState"] = in_float32(causal_convolution);
  t["Col2Im"] = in_float32(columns_to_image);
  t["MaxPool"] = max_pooled;
  t["MaxUnpool"] = unpooled;
  t["AveragePool"] = in_float32([](const Call& c) { return pool_average(pools_of(c, c.input(0))); });
  t["LpPool"] =
      in_float32([](const Call& c) { return norm_pooled(c, [&](Value x) { return pools_of(c, x); }); });
  t["GlobalAveragePool"] = in_float32([](const Call& c) { return pool_average(global_pools(c.input(0))); });
  t["GlobalMaxPool"] = [](const Call& c) { return pool_maximum(global_pools(c.input(0))); };
  t["GlobalLpPool"] = in_float32([](const Call& c) { return norm_pooled(c, global_pools); });
}

}  // namespace strop::onnx
