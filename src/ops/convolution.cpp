#include "ops/convolution.h"

#include "ops/grid_sample.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

void require_wide(Value x) {
  require<Unsupported>(widened(x.dtype()) == x.dtype() && x.dtype() != DType::boolean,
                       "convolution is not implemented for {}", name_of(x.dtype()));
}

/// With stride 1, a transposed convolution is an ordinary one with its taps reversed, and so gets Winograd.
std::optional<Value> with_reversed_taps(Value x, Value weight, Window window, int64_t groups,
                                        const Shape& sizes) {
  window.pad_after.resize(sizes.size());
  for (int n = 0; n < length(sizes); ++n) {
    const Sym reach = (weight.size(2 + n) - 1) * window.dilation[n];
    window.pad_before[n] = reach - window.pad_before[n];
    window.pad_after[n] = sizes[n] + reach - x.size(2 + n) - window.pad_before[n];
    if (window.stride[n] != 1 || !never_negative(window.pad_before[n]) ||
        !never_negative(window.pad_after[n]) || !never_negative(sizes[n] - 1))
      return std::nullopt;
  }
  Shape shape = weight.shape();
  shape[0] = groups * weight.size(1);
  shape[1] = weight.size(0) / groups;
  const Value reversed = map(*x.graph, shape, [&](const Index& i) {
    Index tap{i[0] / weight.size(1) * shape[1] + i[1], i[0] % weight.size(1)};
    for (int axis = 2; axis < x.rank(); ++axis) tap.push_back(shape[axis] - 1 - i[axis]);
    return weight(tap);
  });
  return convolution(x, reversed, std::nullopt, window, groups);
}

}  // namespace

Value convolution(Value x, Value weight, std::optional<Value> bias, Window window, int64_t groups) {
  Graph& graph = *x.graph;
  require_wide(x);
  const std::string complaint =
      fmt::format("convolution: input {} does not suit weights {} in {} groups", graph.describe(x.shape()),
                  graph.describe(weight.shape()), groups);
  require(x.rank() >= 3 && weight.rank() == x.rank() && groups >= 1, "{}", complaint);
  const Sym inputs = weight.size(1);
  const Sym outputs = weight.size(0) / groups;
  unify(graph, x.size(1), inputs * groups, complaint);
  unify(graph, weight.size(0), outputs * groups, complaint);

  window.size.assign(weight.shape().begin() + 2, weight.shape().end());
  const Sliding sliding("convolution", x, window, literal(x.dtype(), 0.0));
  Shape shape = sliding.shape();
  shape[1] = weight.size(0);
  Shape grouped = shape;  // with an axis for the group, so that every access is affine
  if (groups > 1) {
    grouped[1] = outputs;
    grouped.insert(grouped.begin() + 1, groups);
  }
  Shape reduced = window.size;
  reduced.push_back(inputs);  // last, because channels will be contiguous

  const Value sums = contract(graph, grouped, reduced, [&](Index i, const Index& r) {
    const Sym group = groups > 1 ? i[1] : 0;
    if (groups > 1) i.erase(i.begin() + 1);
    Index tap{group * outputs + i[1], r.back()};
    tap.insert(tap.end(), r.begin(), r.end() - 1);
    i[1] = group * inputs + r.back();
    return sliding(i, r) * weight(tap);
  });
  const Value result = reshape(sums, shape);
  return bias ? result + per_channel(*bias, x.rank()) : result;
}

/// Results are grouped by their phase, which is their position modulo the stride. Each phase is an ordinary
/// convolution with every stride-th tap, so none of the zeros between the inputs is multiplied.
Value transposed_convolution(Value x, Value weight, std::optional<Value> bias, const Window& window,
                             int64_t groups, const Shape& sizes) {
  Graph& graph = *x.graph;
  require_wide(x);
  const int spatial = length(sizes);
  const std::string complaint = "transposed convolution: the input does not suit the weights";
  require(x.rank() == spatial + 2 && weight.rank() == x.rank() && groups >= 1, "{}", complaint);
  for (const Sym& size : sizes) graph.expect(size, "transposed convolution: the result has a negative size");
  for (const Sym& pad : window.pad_before) graph.expect(pad, "transposed convolution: a pad is negative");
  const Sym inputs = weight.size(0) / groups;
  unify(graph, x.size(1), inputs * groups, complaint);
  unify(graph, weight.size(0), inputs * groups, complaint);
  if (const std::optional<Value> plain = with_reversed_taps(x, weight, window, groups, sizes))
    return bias ? *plain + per_channel(*bias, x.rank()) : *plain;

  Shape phased{x.size(0)};  // [batch, position / stride, phase, ..., group, channel]
  Shape reduced;
  for (int n = 0; n < spatial; ++n) {
    const Sym& stride = window.stride[n];
    phased.insert(phased.end(), {ceil_div(sizes[n] + window.pad_before[n], stride), stride});
    reduced.push_back((weight.size(2 + n) - 1) * window.dilation[n] / stride + 1);
  }
  phased.insert(phased.end(), {groups, weight.size(1)});
  reduced.push_back(inputs);
  const Value sums = contract(graph, phased, reduced, [&](const Index& i, const Index& r) {
    const Sym channel = i[i.size() - 2] * inputs + r.back();
    Index pixel{i[0], channel};
    Index tap{channel, i.back()};
    std::vector<Sym> is_pixel;
    std::vector<Sym> is_tap;
    for (int n = 0; n < spatial; ++n) {
      const Sym reach = i[2 * n + 2] + r[n] * window.stride[n];
      pixel.push_back(i[2 * n + 1] - r[n]);
      tap.push_back(reach / window.dilation[n]);
      is_pixel.insert(is_pixel.end(), {pixel.back(), x.size(2 + n) - 1 - pixel.back()});
      is_tap.insert(is_tap.end(), {weight.size(2 + n) - 1 - tap.back(), -(reach % window.dilation[n])});
    }
    const Scalar zero = literal(x.dtype(), 0.0);  // in both operands, or an infinite input would give NaN
    return when(is_tap, when(is_pixel, x(pixel), zero), zero) * when(is_tap, weight(tap), zero);
  });

  Shape shape{x.size(0), groups * weight.size(1)};
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  const Value result = map(graph, shape, [&](const Index& i) {
    Index source{i[0]};
    for (int n = 0; n < spatial; ++n) {
      const Sym position = i[2 + n] + window.pad_before[n];
      source.insert(source.end(), {position / window.stride[n], position % window.stride[n]});
    }
    source.insert(source.end(), {i[1] / weight.size(1), i[1] % weight.size(1)});
    return sums(source);
  });
  return bias ? result + per_channel(*bias, x.rank()) : result;
}

Value convolution_weight_gradient(Value x, Value gradient, const Shape& shape, Window window,
                                  int64_t groups) {
  window.size.assign(shape.begin() + 2, shape.end());
  const Sliding sliding("convolution", x, window, literal(x.dtype(), 0.0));
  Shape grouped = shape;
  grouped[0] = shape[0] / groups;
  grouped.insert(grouped.begin(), groups);
  Shape places = gradient.shape();
  for (int axis = 2; axis < x.rank(); ++axis) places[axis] = min(places[axis], sliding.shape()[axis]);
  places[1] = 1;
  const Value sums = contract(*x.graph, grouped, places, [&](const Index& i, Index r) {
    r[1] = i[0] * shape[1] + i[2];
    const Scalar input = sliding(r, {i.begin() + 3, i.end()});
    r[1] = i[0] * grouped[1] + i[1];
    return input * gradient(r);
  });
  return reshape(sums, shape);
}

/// The taps are sampled first, as [batch, channel, tap, place...], and then multiplied as in any convolution.
Value deformed_convolution(Value x, Value weight, std::optional<Value> bias, const Window& window,
                           int64_t groups, const Deformation& deformation) {
  const Sliding sliding("convolution", x, window, literal(x.dtype(), 0.0));
  const int spatial = length(window.size);
  const Sym taps = product(window.size);
  const Sym sets = deformation.groups;
  const auto with_places = [&](Shape front) {
    front.insert(front.end(), sliding.shape().begin() + 2, sliding.shape().end());
    return front;
  };
  const Value offsets = reshape(deformation.offsets, with_places({x.size(0) * sets, taps, spatial}));
  std::vector<Value> positions;
  positions.reserve(spatial);
  for (int n = 0; n < spatial; ++n) {
    const Value regular = map(*x.graph, with_places({1, taps}), [&](const Index& i) {
      return index_value(sliding.source(i, unflatten(i[1], window.size))[2 + n]);
    });
    positions.push_back(cast(regular, x.dtype()) + select(offsets, 2, n));
  }
  Shape grouped = x.shape();
  grouped[0] = x.size(0) * sets;
  grouped[1] = x.size(1) / sets;
  Value samples = sample_at(reshape(x, grouped), positions, {});
  if (deformation.mask) samples = samples * reshape(*deformation.mask, with_places({grouped[0], 1, taps}));
  Shape flat(x.rank(), 1);
  flat[0] = weight.size(0);
  flat[1] = weight.size(1) * taps;
  const Shape ones(spatial, 1);
  return convolution(reshape(samples, with_places({x.size(0), x.size(1) * taps})), reshape(weight, flat),
                     bias, {ones, ones, ones, Shape(spatial), Shape(spatial)}, groups);
}

}  // namespace strop::ops
