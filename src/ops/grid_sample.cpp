#include "ops/grid_sample.h"

#include "ops/indexing.h"
#include "ops/pointwise.h"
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

/// In elements of an axis of this size.
Value position_of(Value coordinate, Value size, const GridSampling& sampling) {
  const Value span = sampling.align_corners ? size + -1 : size;
  const double edge = sampling.align_corners ? 0 : -0.5;
  Value distance = (coordinate + 1) * 0.5 * span;  // from the edge
  if (sampling.outside == Outside::reflection) {
    const Value folded = remainder(pointwise(Op::abs, {distance}), span * 2, Rounding::to_zero);
    distance = where(cast(span, DType::boolean), pointwise(Op::min, {folded, span * 2 - folded}), span);
  }
  const Value position = distance + edge;
  return sampling.outside == Outside::zeros ? position : clamp(position, number_like(size, 0), size + -1);
}

std::vector<Neighbour> neighbours_of(Value position, Value size, bool nearest) {
  const Value zero = number_like(size, 0);
  const auto at = [&](Value place, Value weight) {
    const Value is_inside = less(zero + -1, place) & less(place, size);
    return Neighbour{cast(where(is_inside, place, zero), DType::int64), is_inside, weight};
  };
  if (nearest) return {at(round(position, Rounding::to_even), zero + 1)};
  const Value before = round(position, Rounding::down);
  return {at(before, before + 1 - position), at(before + 1, position - before)};
}

}  // namespace

Value grid_sample(Value x, Value grid, const GridSampling& sampling) {
  require_float("grid_sample", x);
  Graph& graph = *x.graph;
  const int spatial = x.rank() - 2;
  std::vector<std::vector<Neighbour>> along;
  for (int n = 0; n < spatial; ++n) {
    const Value size = full(graph, {}, strop::cast(index_value(x.size(2 + n)), x.dtype()));
    along.push_back(neighbours_of(position_of(select(grid, -1, spatial - 1 - n), size, sampling), size,
                                  sampling.nearest));
  }
  Shape shape{x.size(0), x.size(1)};
  shape.insert(shape.end(), grid.shape().begin() + 1, grid.shape().end() - 1);
  std::vector<int> axes = first_integers(x.rank());
  axes.erase(axes.begin(), axes.begin() + 2);
  return map(graph, shape, [&](const Index& i) {
    Index place = i;
    place.erase(place.begin() + 1);
    const Scalar zero = literal(x.dtype(), 0.0);
    Scalar sum = zero;
    for (int corner = 0; corner < (sampling.nearest ? 1 : 1 << spatial); ++corner) {
      std::vector<Scalar> positions;
      Scalar weight = literal(x.dtype(), 1.0);
      Scalar is_inside = literal(DType::boolean, 1.0);
      for (int n = 0; n < spatial; ++n) {
        const Neighbour& neighbour = along[n][(corner >> n) & 1];
        positions.push_back(neighbour.index(place));
        weight = weight * neighbour.weight(broadcast_index(neighbour.weight.shape(), place));
        is_inside = apply(Op::bit_and, {is_inside, neighbour.is_inside(place)});
      }
      sum = sum +
            apply(Op::select, {is_inside, weight * look_up(x, i, axes, positions, Negative::is_error), zero});
    }
    return sum;
  });
}

}  // namespace strop::ops
