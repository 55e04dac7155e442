#include <cmath>

#include "import/aten/table.h"

namespace strop::aten {
namespace {

using namespace ops;

/// PyTorch lets one number stand for every axis, and an empty stride for the window's size.
Window window_of(const Call& c, int rank) {
  const auto list = [&](const char* name, const Shape& absent) {
    const Shape given = c.sizes(name);
    if (given.empty()) return absent;
    return given.size() == 1 ? Shape(rank, given[0]) : given;
  };
  const Shape size = list("kernel_size", {});
  const Shape padding = list("padding", Shape(rank, 0));
  return {.size = size,
          .stride = list("stride", size),
          .dilation = list("dilation", Shape(rank, 1)),
          .pad_before = padding,
          .pad_after = padding,
          .ceil_mode = c.flag("ceil_mode")};
}

Shape last_sizes(const Shape& shape, int count) { return {shape.end() - count, shape.end()}; }

Value batched(Value x, int rank) { return x.rank() == rank ? x : unsqueeze(x, {0}); }

Value convolve(const Call& c) {
  const Value x = c.wide("input");
  const int rank = x.rank() - 2;
  if (!c.flag("transposed"))
    return convolution(x, c.wide("weight"), c.optional_wide("bias"), window_of(c, rank), c.integer("groups"));
  return transposed_convolution(x, c.wide("weight"), c.optional_wide("bias"), window_of(c, rank),
                                c.integer("groups"), last_sizes(c.result.shape, rank));
}

/// The input, weight and bias gradients. A transposed convolution's input and gradient swap their roles.
Values convolution_gradients(const Call& c) {
  const Value x = c.wide("input");
  const Value weight = c.wide("weight");
  const Value gradient = c.wide("grad_output");
  const int rank = x.rank() - 2;
  const Window window = window_of(c, rank);
  const int64_t groups = c.integer("groups");
  const bool transposed = c.flag("transposed");
  Value by_input = transposed ? convolution(gradient, weight, std::nullopt, window, groups)
                              : transposed_convolution(gradient, weight, std::nullopt, window, groups,
                                                       last_sizes(x.shape(), rank));
  for (int axis = 2; axis < x.rank(); ++axis) by_input = slice(by_input, axis, 0, x.size(axis), 1);
  std::vector<int64_t> others = all_axes(x);
  others.erase(others.begin() + 1);
  return std::vector{by_input,
                     convolution_weight_gradient(transposed ? gradient : x, transposed ? x : gradient,
                                                 weight.shape(), window, groups),
                     reduce(Op::add, gradient, others, KeepDims::no)};
}

Values maximum_and_position(const Pools& pools) {
  return std::vector{pool_maximum(pools), pool_maximum_position(pools)};
}

Pools averaged_pools(const Call& c, int rank) {
  Pools pools = sliding_pools(c.wide("self"), window_of(c, rank),
                              c.flag("count_include_pad") ? Divisor::with_padding : Divisor::without_padding);
  if (c.has("divisor_override"))
    pools.count = [count = c.size("divisor_override")](const Index&) { return count; };
  return pools;
}

void add_pools(Table& t, int rank) {
  const auto named = [rank](const char* pattern) {
    return fmt::format(fmt::runtime(pattern), rank) + ".default";
  };
  add(t, {named("max_pool{}d"), named("max_pool{}d_with_indices")}, [rank](const Call& c) {
    return maximum_and_position(sliding_pools(c.tensor("self"), window_of(c, rank), Divisor::with_padding));
  });
  add(t, {named("max_pool{}d_with_indices_backward")}, [rank](const Call& c) {
    return max_pool_gradient(c.result.shape, window_of(c, rank), c.wide("grad_output"), c.tensor("indices"));
  });
  add(t, {named("adaptive_max_pool{}d_backward")}, [rank](const Call& c) {
    const auto in_rows = [&](Value x) { return as_matrix(x, x.rank() - rank); };
    const Value zeros =
        full(c.graph, in_rows(c.tensor("self")).shape(), literal(widened(c.result.dtype), 0.0));
    const Selection chosen = indexed_along(zeros, 1, in_rows(c.tensor("indices")), Negative::is_error);
    return reshape(scatter(chosen, Op::add, in_rows(c.wide("grad_output"))), c.result.shape);
  });
  add(t, {named("adaptive_max_pool{}d")}, [rank](const Call& c) {
    return maximum_and_position(adaptive_pools(c.tensor("self"), last_sizes(c.result.shape, rank)));
  });
  add(t, {named("avg_pool{}d")}, [rank](const Call& c) { return pool_average(averaged_pools(c, rank)); });
  add(t, {named("avg_pool{}d_backward")}, [rank](const Call& c) {
    return sliding_average_gradient(averaged_pools(c, rank), window_of(c, rank), c.wide("grad_output"));
  });
  add(t, {named("_adaptive_avg_pool{}d"), named("adaptive_avg_pool{}d")}, [rank](const Call& c) {
    return adaptive_average_pool(c.wide("self"), last_sizes(c.result.shape, rank));
  });
  add(t, {named("_adaptive_avg_pool{}d_backward")}, [rank](const Call& c) {
    const Value gradient = c.wide("grad_output");
    return adaptive_average_gradient(adaptive_pools(c.tensor("self"), last_sizes(gradient.shape(), rank)),
                                     gradient);
  });
}

/// PyTorch numbers its modes bilinear, nearest, bicubic, and its paddings in the order of `Outside`.
GridSampling sampling_of(const Call& c) {
  const int64_t mode = c.integer("interpolation_mode");
  return {.nearest = mode == 1,
          .outside = static_cast<Outside>(c.integer("padding_mode")),
          .align_corners = c.flag("align_corners"),
          .cubic = mode == 2};
}

Value sampled(const Call& c) {
  require<Unsupported>(!sampling_of(c).cubic || c.tensor("input").rank() == 5,
                       "bicubic sampling is not implemented");
  return grid_sample(c.wide("input"), c.wide("grid"), sampling_of(c));
}

Sampling sampling_along(const Call& c, const Shape& resized, int axis) {
  constexpr std::array scale_names{"scales_w", "scales_h", "scales_d"};
  const char* scale = resized.size() == 3 ? "scales" : scale_names.at(resized.size() - 1 - axis);
  return {resized.at(axis), c.optional_real(scale), c.flag("align_corners")};
}

template <class Rule>
Translation resized_back(Value (*along_axis)(Value, int, const Sym&, const Sampling&, Rule), Rule rule) {
  return [=](const Call& c) {
    Value gradient = c.wide("grad_output");
    const Shape resized = gradient.shape();
    for (const int axis : resizing_order(resized, c.result.shape))
      gradient = along_axis(gradient, axis, c.result.shape.at(axis), sampling_along(c, resized, axis), rule);
    return gradient;
  };
}

using Resize = std::function<Value(const Call& c, Value x, int axis, const Sampling& sampling)>;

Translation resized(const Resize& resize) {
  return [resize](const Call& c) {
    Value x = c.wide("self");
    for (const int axis : resizing_order(x.shape(), c.result.shape))
      x = resize(c, x, axis, sampling_along(c, c.result.shape, axis));
    return x;
  };
}

/// Eager has two kernels, which differ where a fractional scale keeps or doubles a size. It takes the one
/// that ignores such a scale for small images, and for channels-last ones with more than three channels.
Value nearest(const Call& c, Value x, int axis, const Sampling& sampling) {
  constexpr int64_t largest_small_image = 128;
  const Value plain = resize_nearest(x, axis, sampling, Nearest::by_corner);
  if (x.rank() == 3 || !sampling.scale || *sampling.scale == std::trunc(*sampling.scale)) return plain;
  Sym margin = c.flag("channels_last") ? x.size(1) - 4 : -1;
  if (x.rank() == 4) margin = max(margin, largest_small_image - c.result.shape.at(2) - c.result.shape.at(3));
  const Value by_ratio = resize_nearest(x, axis, sampling, Nearest::by_corner_or_ratio);
  return map(c.graph, plain.shape(), [&](const Index& i) { return when({margin}, by_ratio(i), plain(i)); });
}

/// As in OpenCV, an image that grows along either axis takes two elements along both.
Value by_area(const Call& c, Value x, int axis, const Sampling& sampling) {
  const Shape& given = c.tensor("self").shape();
  const Sym margin = min(given[2] - c.result.shape.at(2), given[3] - c.result.shape.at(3));
  require<Unsupported>(never_negative(margin) || never_negative(-1 - margin),
                       "it is not implemented for sizes that may either grow or shrink");
  return never_negative(margin) ? shrink_by_area(x, axis, sampling) : grow_by_area(x, axis, sampling);
}

template <class Rule>
Translation resized(Value (*resize)(Value, int, const Sampling&, Rule), Rule rule) {
  return resized([=](const Call&, Value x, int axis, const Sampling& sampling) {
    return resize(x, axis, sampling, rule);
  });
}

}  // namespace

void add_windows(Table& t) {
  add(t, {"im2col.default"}, [](const Call& c) {
    return reshape(to_patches(batched(c.tensor("self"), 4), window_of(c, 2)), c.result.shape);
  });
  add(t, {"col2im.default"}, [](const Call& c) {
    const Value patches = batched(c.tensor("self"), 3);
    return reshape(from_patches(patches, last_sizes(c.result.shape, 2), window_of(c, 2)), c.result.shape);
  });
  add(t, {"convolution.default", "_convolution.default"}, convolve);
  add(t, {"convolution_backward.default"}, convolution_gradients);
  add(t, {"grid_sampler_2d.default", "grid_sampler_3d.default"}, sampled);
  add(t, {"grid_sampler_2d_backward.default", "grid_sampler_3d_backward.default"}, [](const Call& c) {
    return grid_sample_gradients(c.wide("grad_output"), c.wide("input"), c.wide("grid"), sampling_of(c));
  });
  add_pools(t, 2);
  add_pools(t, 3);
  for (const int rank : {1, 2, 3}) {
    add(t, {fmt::format("upsample_nearest{}d.default", rank)}, resized(nearest));
    add(t, {fmt::format("_upsample_nearest_exact{}d.default", rank)},
        resized(resize_nearest, Nearest::by_centre));
    add(t, {fmt::format("upsample_nearest{}d_backward.default", rank)},
        resized_back(nearest_gradient, Nearest::by_corner_or_ratio));
    add(t, {fmt::format("_upsample_nearest_exact{}d_backward.default", rank)},
        resized_back(nearest_gradient, Nearest::by_centre));
  }
  add(t, {"upsample_linear1d.default", "upsample_bilinear2d.default", "upsample_trilinear3d.default"},
      resized(resize_smooth, Filter::linear));
  add(t, {"upsample_bicubic2d.default"}, resized(resize_smooth, Filter::cubic));
  add(t, {"_upsample_inter_area2d.default"}, resized(by_area));
  add(t, {"_upsample_bilinear2d_aa.default"}, resized(resize_antialiased, Filter::linear));
  add(t, {"_upsample_bicubic2d_aa.default"}, resized(resize_antialiased, Filter::cubic));
  add(t, {"_upsample_bilinear2d_aa_backward.default"}, resized_back(antialiased_gradient, Filter::linear));
  add(t, {"_upsample_bicubic2d_aa_backward.default"}, resized_back(antialiased_gradient, Filter::cubic));
  add(t,
      {"upsample_linear1d_backward.default", "upsample_bilinear2d_backward.default",
       "upsample_trilinear3d_backward.default"},
      resized_back(smooth_gradient, Filter::linear));
  add(t, {"upsample_bicubic2d_backward.default"}, resized_back(smooth_gradient, Filter::cubic));
}

}  // namespace strop::aten
