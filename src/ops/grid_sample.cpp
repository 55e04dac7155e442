#include "ops/grid_sample.h"

#include "ops/indexing.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/resize.h"
#include "ops/rounding.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// One of the elements that a result is made from, along one axis.
struct Neighbour {
  Value index;  ///< 0 if it lies outside
  Value is_inside;
  Value weight;
};

/// What the axis spans, and where that begins.
Value span_of(Value size, const GridSampling& sampling) { return sampling.align_corners ? size + -1 : size; }
double edge_of(const GridSampling& sampling) { return sampling.align_corners ? 0 : -0.5; }

/// Reflected or clamped, as `sampling.outside` says. For zeros it stays where it is.
Value brought_inside(Value position, Value size, const GridSampling& sampling) {
  if (sampling.outside == Outside::reflection) {
    const Value span = span_of(size, sampling);
    const Value folded = remainder(abs(position - edge_of(sampling)), span * 2, Rounding::to_zero);
    position =
        where(cast(span, DType::boolean), minimum(folded, span * 2 - folded), span) + edge_of(sampling);
  }
  return sampling.outside == Outside::zeros ? position : clamp(position, number_like(size, 0), size + -1);
}

std::vector<Neighbour> neighbours_of(Value position, Value size, const GridSampling& sampling) {
  const Value zero = number_like(size, 0);
  const auto at = [&](Value place, Value weight) {
    const Value is_inside = less(zero + -1, place) & less(place, size);
    return Neighbour{cast(where(is_inside, place, zero), DType::int64), is_inside, weight};
  };
  if (!sampling.cubic) position = brought_inside(position, size, sampling);
  if (sampling.nearest) return {at(round(position, Rounding::to_even), zero + 1)};
  const Value before = round(position, Rounding::down);
  if (!sampling.cubic) return {at(before, before + 1 - position), at(before + 1, position - before)};
  std::vector<Neighbour> taps;
  for (int tap = -1; tap <= 2; ++tap)
    taps.push_back(at(brought_inside(before + tap, size, sampling),
                      filter_weight(position - before - tap, Filter::cubic, cubic_parameter)));
  return taps;
}

/// How the weights of those neighbours change with the position. At a border they do not.
std::vector<Value> weight_derivatives(Value position, Value size, const GridSampling& sampling) {
  const Value one = number_like(size, 1);
  if (sampling.nearest) return {one * 0};
  if (sampling.cubic) {
    std::vector<Value> derivatives;
    for (int tap = -1; tap <= 2; ++tap)
      derivatives.push_back(
          cubic_derivative(position - round(position, Rounding::down) - tap, cubic_parameter));
    return derivatives;
  }
  Value pace = one;  // the derivative of `brought_inside`
  if (sampling.outside == Outside::reflection) {
    const Value span = span_of(size, sampling);
    const Value offset = position - edge_of(sampling);
    pace =
        where(less(offset, 0) ^ less(remainder(abs(offset), span * 2, Rounding::to_zero), span), one, -one);
  }
  if (sampling.outside != Outside::zeros) {
    const Value inside = brought_inside(position, size, sampling);
    pace = where(less(-inside, 0) & less(inside, size - 1), pace, 0);
  }
  return {-pace, pace};
}

Value size_along(Value x, int axis) { return cast(whole(x, x.size(axis)), x.dtype()); }

/// The grid's coordinates in elements, for each spatial axis in order.
std::vector<Value> positions_of(Value x, Value grid, const GridSampling& sampling) {
  const int spatial = x.rank() - 2;
  require(spatial >= 1 && grid.rank() == x.rank(), "grid_sample: the grid does not suit the input");
  unify(*x.graph, grid.size(-1), spatial, "grid_sample: it needs a coordinate for each spatial axis");
  std::vector<Value> positions;
  positions.reserve(spatial);
  for (int n = 0; n < spatial; ++n)
    positions.push_back((select(grid, -1, spatial - 1 - n) + 1) * 0.5 *
                            span_of(size_along(x, 2 + n), sampling) +
                        edge_of(sampling));
  return positions;
}

}  // namespace

Value grid_sample(Value x, Value grid, const GridSampling& sampling) {
  return sample_at(x, positions_of(x, grid, sampling), sampling);
}

/// The neighbours along each spatial axis get an axis of their own: [batch, channel, neighbour..., place].
std::vector<Value> grid_sample_gradients(Value gradient, Value x, Value grid, const GridSampling& sampling) {
  const std::vector<Value> positions = positions_of(x, grid, sampling);
  const int spatial = length(positions);
  const Sym places = product({grid.shape().begin() + 1, grid.shape().end() - 1});
  const auto arranged = [&](const std::vector<Value>& all, int n) {
    Shape shape(spatial + 3, 1);
    shape[0] = x.size(0);
    shape[2 + n] = length(all);
    shape.back() = places;
    std::vector<Value> expanded;
    for (const Value each : all) expanded.push_back(expand(each, positions[n].shape()));
    return reshape(stack(expanded, 1), shape);
  };

  // Each neighbour's position in its flattened image, whether it exists, and its weight along each axis.
  Value source = whole(x, 0);
  Value is_inside = equal(source, source);
  std::vector<Value> weights;
  for (int n = 0; n < spatial; ++n) {
    const std::vector<Neighbour> neighbours = neighbours_of(positions[n], size_along(x, 2 + n), sampling);
    const auto gathered = [&](Value Neighbour::* member) {
      std::vector<Value> all;
      for (const Neighbour& neighbour : neighbours) all.push_back(neighbour.*member);
      return arranged(all, n);
    };
    source = source * whole(x, x.size(2 + n)) + gathered(&Neighbour::index);
    is_inside = is_inside & gathered(&Neighbour::is_inside);
    weights.push_back(gathered(&Neighbour::weight));
  }
  Shape terms = source.shape();
  terms[1] = x.size(1);
  const auto flat = [&](Value y) {
    return reshape(y, {x.size(0), x.size(1), product({y.shape().begin() + 2, y.shape().end()})});
  };
  const auto sources_in = [&](Value y) {
    return indexed_along(flat(y), 2, flat(expand(source, terms)), Negative::is_error);
  };
  const auto weighted = [&](Value y, const std::vector<Value>& factors) {
    for (const Value factor : factors) y = y * factor;
    return where(is_inside, y, 0);
  };
  Shape by_places(spatial + 3, 1);
  std::ranges::copy_n(x.shape().begin(), 2, by_places.begin());
  by_places.back() = places;
  gradient = reshape(gradient, by_places);

  // A coordinate's gradient is the sampling of gradient · x, with that axis's weights differentiated.
  const Value dots = reduce(Op::add, gradient * reshape(gather(sources_in(x)), terms), {1}, KeepDims::yes);
  std::vector<Value> by_coordinates;
  for (int n = spatial - 1; n >= 0; --n) {
    const Value size = size_along(x, 2 + n);
    std::vector<Value> factors = weights;
    factors[n] =
        arranged(weight_derivatives(positions[n], size, sampling), n) * (span_of(size, sampling) * 0.5);
    const Value by_neighbours =
        reshape(weighted(dots, factors), {x.size(0), product({terms.begin() + 2, terms.end() - 1}), places});
    by_coordinates.push_back(reduce(Op::add, by_neighbours, {1}, KeepDims::no));
  }
  const Value by_x =
      scatter(sources_in(expand(number_like(x, 0), x.shape())), Op::add, flat(weighted(gradient, weights)));
  return {reshape(by_x, x.shape()), reshape(stack(by_coordinates, -1), grid.shape())};
}

Value sample_at(Value x, const std::vector<Value>& positions, const GridSampling& sampling) {
  require_float("grid_sample", x);
  Graph& graph = *x.graph;
  const int spatial = length(positions);
  std::vector<std::vector<Neighbour>> along;
  Shape corners;
  for (int n = 0; n < spatial; ++n) {
    graph.expect(x.size(2 + n) - 1, "grid_sample: the input is empty");
    corners.emplace_back(
        length(along.emplace_back(neighbours_of(positions[n], size_along(x, 2 + n), sampling))));
  }
  constexpr int64_t most_corners = 64;
  const int64_t count = product(corners).constant();
  require<Unsupported>(count <= most_corners, "grid_sample is not implemented for {} spatial axes", spatial);
  Shape shape = positions[0].shape();
  shape[0] = unify(graph, shape[0], x.size(0), "grid_sample: the batches differ");
  shape.insert(shape.begin() + 1, x.size(1));
  std::vector<int> axes = first_integers(x.rank());
  axes.erase(axes.begin(), axes.begin() + 2);
  return map(graph, shape, [&](const Index& i) {
    Index place = i;
    place.erase(place.begin() + 1);
    Index source = i;
    source.resize(x.rank());
    const Scalar zero = literal(x.dtype(), 0.0);
    Scalar sum = zero;
    for (int corner = 0; corner < count; ++corner) {
      std::vector<Scalar> lookups;
      Scalar weight = literal(x.dtype(), 1.0);
      Scalar is_inside = literal(DType::boolean, 1.0);
      for (int n = 0; n < spatial; ++n) {
        const Neighbour& neighbour = along[n][unflatten(corner, corners)[n].constant()];
        lookups.push_back(neighbour.index(place));
        weight = weight * neighbour.weight(broadcast_index(neighbour.weight.shape(), place));
        is_inside = apply(Op::bit_and, {is_inside, neighbour.is_inside(place)});
      }
      sum = sum + apply(Op::select,
                        {is_inside, weight * look_up(x, source, axes, lookups, Negative::is_error), zero});
    }
    return sum;
  });
}

}  // namespace strop::ops
