#include "ops/pooling.h"

#include "ops/indexing.h"
#include "ops/pointwise.h"

namespace strop::ops {
namespace {

/// Combines `term` of each tap's index in the source.
Value combine_taps(const Pools& pools, Op combine,
                   const std::function<Scalar(const Index& result, const Index& place)>& term) {
  return reduce(*pools.source.graph, combine, pools.shape, pools.taps, [&](const Index& i, const Index& r) {
    const Scalar inside = term(i, pools.place(i, r));
    return when(pools.conditions(i, r), inside, identity_of(combine, inside->dtype));
  });
}

Value combine_elements(const Pools& pools, Op combine) {
  return combine_taps(pools, combine, [&](const Index&, const Index& place) { return pools.source(place); });
}

Value counts(const Pools& pools, DType dtype) {
  return map(*pools.source.graph, pools.shape,
             [&](const Index& i) { return strop::cast(index_value(pools.count(i)), dtype); });
}

/// Each element of `shape` sums `share` of the few windows that cover it, so nothing is scattered. `results`
/// has one element for each window.
Value over_covering_windows(const Shape& shape, const Window& window, Value results,
                            const ReduceBody& share) {
  const int spatial = length(window.size);
  const int first = length(shape) - spatial;
  const auto reach = [&](int n) { return (window.size[n] - 1) * window.dilation[n]; };
  Shape covering;
  for (int n = 0; n < spatial; ++n) covering.push_back(reach(n) / window.stride[n] + 1);
  return reduce(*results.graph, Op::add, shape, covering, [&](const Index& i, const Index& r) {
    Index at = i;
    std::vector<Sym> covers;
    for (int n = 0; n < spatial; ++n) {
      const int axis = first + n;
      const Sym place = i[axis] + window.pad_before[n];
      at[axis] = place / window.stride[n] - r[n];
      covers.insert(covers.end(), {at[axis], results.size(axis) - 1 - at[axis],
                                   reach(n) - place % window.stride[n] - r[n] * window.stride[n]});
    }
    return when(covers, share(i, at), literal(results.dtype(), 0.0));
  });
}

}  // namespace

Pools sliding_pools(Value x, const Window& window, Divisor divisor) {
  const Sliding sliding("pool", x, window, literal(x.dtype(), 0.0));
  const int first = x.rank() - length(window.size);
  const auto place = [=](const Index& i, const Index& r) { return sliding.source(i, r); };
  const auto conditions = [=](const Index& i, const Index& r) {
    const Index at = place(i, r);
    std::vector<Sym> inside;
    for (int axis = first; axis < x.rank(); ++axis)
      inside.insert(inside.end(), {at[axis], x.size(axis) - 1 - at[axis]});
    return inside;
  };
  const auto count = [=](const Index& i) {
    Sym taps = 1;
    for (int n = 0; n < length(window.size); ++n) {
      const bool padding = divisor == Divisor::with_padding;
      const Sym start = i[first + n] * window.stride[n] - window.pad_before[n];
      const auto taps_before = [&](const Sym& limit) { return ceil_div(limit - start, window.dilation[n]); };
      const Sym end =
          min(window.size[n], taps_before(x.size(first + n) + (padding ? window.pad_after[n] : 0)));
      taps = taps * (end - (padding ? 0 : max(taps_before(0), 0)));
    }
    return taps;
  };
  return {x, sliding.shape(), window.size, place, conditions, count};
}

Pools adaptive_pools(Value x, const Shape& sizes) {
  const int first = x.rank() - length(sizes);
  require(first >= 0, "adaptive pooling: shape {} has too few axes", x.graph->describe(x.shape()));
  Shape shape = x.shape();
  Shape widest;
  for (int axis = first; axis < x.rank(); ++axis) {
    shape[axis] = sizes[axis - first];
    widest.push_back(x.size(axis) / shape[axis] + min(x.size(axis) % shape[axis], 2));
  }
  const auto start = [=](const Index& i, int axis) { return i[axis] * x.size(axis) / shape[axis]; };
  const auto width = [=](const Index& i, int axis) {
    return ceil_div((i[axis] + 1) * x.size(axis), shape[axis]) - start(i, axis);
  };
  const auto place = [=](const Index& i, const Index& r) {
    Index source = i;
    for (int axis = first; axis < x.rank(); ++axis) source[axis] = start(i, axis) + r[axis - first];
    return source;
  };
  const auto conditions = [=](const Index& i, const Index& r) {
    std::vector<Sym> inside;
    for (int axis = first; axis < x.rank(); ++axis) inside.push_back(width(i, axis) - 1 - r[axis - first]);
    return inside;
  };
  const auto count = [=](const Index& i) {
    Sym taps = 1;
    for (int axis = first; axis < x.rank(); ++axis) taps = taps * width(i, axis);
    return taps;
  };
  return {x, shape, widest, place, conditions, count};
}

Value pool_maximum(const Pools& pools) { return combine_elements(pools, Op::max); }

/// The greatest key wins: a NaN's is its position, and a maximum's is the complement of its position.
Value pool_maximum_position(const Pools& pools) {
  const Value x = pools.source;
  const Value maximum = pool_maximum(pools);
  const int spatial = length(pools.taps);
  const Value key = combine_taps(pools, Op::max, [&](const Index& i, const Index& place) {
    const Sym position =
        flatten({place.end() - spatial, place.end()}, {x.shape().end() - spatial, x.shape().end()});
    const Scalar of_number =
        apply(Op::select, {apply(Op::equal, {x(place), maximum(i)}), index_value(-1 - position),
                           identity_of(Op::max, DType::int64)});
    return apply(Op::select, {apply(Op::equal, {x(place), x(place)}), of_number, index_value(position)});
  });
  return pointwise(Op::max, {key, -key + -1});
}

Value max_pool_gradient(const Shape& shape, const Window& window, Value gradient, Value positions) {
  const ptrdiff_t first = length(shape) - length(window.size);
  return over_covering_windows(shape, window, gradient, [&](const Index& i, const Index& at) {
    const Sym own = flatten({i.begin() + first, i.end()}, {shape.begin() + first, shape.end()});
    const Scalar is_chosen = apply(Op::equal, {positions(at), index_value(own)});
    return apply(Op::select, {is_chosen, gradient(at), literal(gradient.dtype(), 0.0)});
  });
}

Value sliding_average_gradient(const Pools& pools, const Window& window, Value gradient) {
  const Value shares = gradient / counts(pools, gradient.dtype());
  return over_covering_windows(pools.source.shape(), window, shares,
                               [&](const Index&, const Index& at) { return shares(at); });
}

Value pool_sum(const Pools& pools) { return combine_elements(pools, Op::add); }

Value pool_average(const Pools& pools) { return pool_sum(pools) / counts(pools, pools.source.dtype()); }

/// The windows that cover an element are those of an adaptive pooling in the other direction.
Value adaptive_average_gradient(const Pools& pools, Value gradient) {
  Value sums = gradient / counts(pools, gradient.dtype());
  for (int axis = sums.rank() - 1; axis >= sums.rank() - length(pools.taps); --axis) {
    Shape sizes(sums.shape().begin() + axis, sums.shape().end());
    sizes[0] = pools.source.size(axis);
    sums = pool_sum(adaptive_pools(sums, sizes));
  }
  return sums;
}

}  // namespace strop::ops
