#include "ops/resize.h"

#include <cmath>

#include "ops/indexing.h"
#include "ops/ordering.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/rounding.h"
#include "ops/shape.h"

// Positions are computed in the same precision and order as PyTorch's, or a rounding would pick another
// pixel.

namespace strop::ops {
namespace {

/// Antialiasing follows Pillow, whose cubic is a little softer.
constexpr double antialiasing_cubic_parameter = -0.5;

/// The distance between results, in elements of the source.
Value spacing(Value x, int axis, const Sampling& sampling, DType dtype) {
  const auto ratio = [&](const Sym& a, const Sym& b) {
    return cast(whole(x, a), dtype) / cast(whole(x, b), dtype);
  };
  if (sampling.align_corners)
    return ratio((x.size(axis) - 1) * min(sampling.size - 1, 1), max(sampling.size - 1, 1));
  if (sampling.scale.value_or(0) > 0)
    return full(*x.graph, {}, literal(dtype, 1 / sampling.scale.value_or(1)));
  return ratio(x.size(axis), sampling.size);
}

Value inside(Value positions, const Sym& size) {
  return clamp(positions, whole(positions, 0), whole(positions, size - 1));
}

/// A vector, shaped to broadcast along `axis` of x.
Value along(Value vector, Value x, int axis) { return per_channel(vector, x.rank() - axis + 1); }

int taps_of(Filter filter) { return filter == Filter::linear ? 2 : 4; }

bool changes_nothing(Value x, int axis, const Sampling& sampling) {
  return sampling.size == x.size(axis) && sampling.scale.value_or(1) == 1;
}

/// Tables of [result, tap].
struct Taps {
  Value sources;  ///< a run for each result
  Value weights;
  Value is_used;  ///< false for the taps outside a result's filter
};

Taps antialiasing_taps(Value x, int axis, const Sampling& sampling, Filter filter) {
  const Sym& size = x.size(axis);
  const Value step = spacing(x, axis, sampling, x.dtype());
  const Value stretch = maximum(step, number_like(x, 1));
  const Value support = stretch * (taps_of(filter) / 2.0);
  const Value centre = unsqueeze(step * (cast(counting(x, sampling.size), x.dtype()) + 0.5), {1});
  const Sym most_taps =
      min(max(ceil_div(taps_of(filter) * size, max(sampling.size - 1, 1)), taps_of(filter)) + 1, size);
  const Value first = relu(cast(centre - support + 0.5, DType::int64));
  const Value source = minimum(first, whole(x, size - most_taps)) + counting(x, most_taps);
  const Value is_used = less_equal(first, source) & less(source, cast(centre + support + 0.5, DType::int64));
  const Value raw = where(
      is_used,
      filter_weight((cast(source, x.dtype()) - centre + 0.5) / stretch, filter, antialiasing_cubic_parameter),
      number_like(x, 0));
  return {source, raw / reduce(Op::add, raw, {1}, KeepDims::yes), is_used};
}

/// Each result along `axis` is a weighted run of x.
Value weighted_runs(Value x, int axis, const Taps& taps) {
  Shape shape = x.shape();
  shape[axis] = taps.sources.size(0);
  const Value runs = windows(x, axis, taps.sources.size(1), 1);
  return reduce(*x.graph, Op::add, shape, {taps.sources.size(1)}, [&](Index i, const Index& r) {
    const Index entry{i[axis], r[0]};
    i.push_back(r[0]);
    const Scalar term =
        taps.weights(entry) * look_up(runs, i, {axis}, {taps.sources({entry[0], 0})}, Negative::is_error);
    return apply(Op::select, {taps.is_used(entry), term, literal(x.dtype(), 0.0)});
  });
}

/// Zeros in the shape of a gradient's source.
Value source_of(Value gradient, int axis, const Sym& size) {
  Shape shape = gradient.shape();
  shape[axis] = size;
  return expand(number_like(gradient, 0), shape);
}

/// Where results lie in the source: after which element, and how far on to the next.
struct Positions {
  Value before;
  Value fraction;
};

Positions smooth_positions(Value x, int axis, const Sampling& sampling, Filter filter) {
  const Sym& size = x.size(axis);
  const Value step = spacing(x, axis, sampling, x.dtype());
  const Value places = cast(counting(x, sampling.size), x.dtype());
  Value position = sampling.align_corners ? step * places : step * (places + 0.5) + -0.5;
  if (filter == Filter::linear)
    position = where(equal(whole(x, sampling.size), whole(x, size)), places, relu(position));
  const Value before =
      pointwise(Op::min, {cast(round(position, Rounding::down), DType::int64), whole(x, size - 1)});
  return {before, clamp(position - cast(before, x.dtype()), number_like(x, 0), number_like(x, 1))};
}

/// For each of x's elements, a run of results that has all which reach it. Those lie within `halves` / 2
/// elements, and `last_reached` rises with the result.
Value results_reaching(Value x, int axis, const Sampling& sampling, Value last_reached, int halves) {
  constexpr int64_t unit = 1024;
  const Sym& size = x.size(axis);
  Sym run = ceil_div(halves * sampling.size, 2 * max(size - 1, 1));
  if (const double scale = sampling.scale.value_or(0); scale > 0 && !sampling.align_corners) {
    // A scale that falls short puts the rest on the last element.
    const Sym rest = max(sampling.size - size * static_cast<int64_t>(scale * unit) / unit, 0);
    run = static_cast<int64_t>(std::ceil(halves * scale / 2)) + rest;
  }
  run = min(run + 1, sampling.size);
  const Value first = insertion_position(last_reached, counting(x, size), Side::left);
  return unsqueeze(minimum(first, whole(x, sampling.size - run)), {1}) + counting(x, run);
}

bool doubles(Value x, int axis, const Sampling& sampling) {
  return sampling.size == 2 * x.size(axis) && sampling.scale.value_or(2) == 2;
}

Value nearest_sources(Value x, int axis, const Sampling& sampling, Nearest rule) {
  const Sym& size = x.size(axis);
  const Value step = spacing(x, axis, sampling, DType::float32);
  const Value places = counting(x, sampling.size);
  const Value position =
      rule == Nearest::by_centre
          ? cast((cast(places, DType::float64) + 0.5) * cast(step, DType::float64), DType::float32)
          : cast(places, DType::float32) * step;
  Value source = inside(cast(position, DType::int64), size);
  for (int ratio = 1; ratio <= 2 && rule == Nearest::by_corner_or_ratio; ++ratio) {
    source = where(equal(whole(x, sampling.size), whole(x, ratio * size)), places / whole(x, ratio), source);
  }
  return source;
}

}  // namespace

std::vector<int> resizing_order(const Shape& from, const Shape& to, int first_axis) {
  std::vector<int> order;
  for (int axis = length(from) - 1; axis >= first_axis; --axis)
    order.insert(hint_of(to[axis]) < hint_of(from[axis]) ? order.begin() : order.end(), axis);
  return order;
}

Value filter_weight(Value distance, Filter filter, double a) {
  const Value d = abs(distance);
  if (filter == Filter::linear) return relu(-d + 1);
  const Value near = (d * (a + 2) + -(a + 3)) * d * d + 1;
  const Value far = ((d * a + -5 * a) * d + 8 * a) * d + -4 * a;
  return where(less(d, number_like(d, 1)), near, where(less(d, number_like(d, 2)), far, number_like(d, 0)));
}

Value cubic_derivative(Value distance, double a) {
  const Value d = abs(distance);
  const Value derivative =
      where(less(d, 1), (d * (3 * (a + 2)) - 2 * (a + 3)) * d, (d * (3 * a) - 10 * a) * d + 8 * a);
  return where(less(distance, 0), -derivative, derivative);
}

Value interpolate(Value x, int axis, Value positions, const Interpolation& how) {
  const Sym size = x.size(axis);
  const Sym taps = how.reach * taps_of(how.filter);
  x.graph->expect(max(size - 1, -positions.size(0)), "resize: the axis is empty");
  // Tables of [result, tap].
  const Value centre = unsqueeze(positions, {1});
  const Value source =
      cast(round(centre, Rounding::down), DType::int64) + range(*x.graph, 1 - taps / 2, 1 + taps / 2, 1);
  const Value safe = inside(source, size);
  const Value distance = cast(source, x.dtype()) - centre;
  Value weights = filter_weight(how.stretch ? distance / *how.stretch : distance, how.filter, how.a);
  if (how.excludes_outside) weights = where(equal(source, safe), weights, 0);
  if (how.excludes_outside || how.stretch) {
    const Value total = reduce(Op::add, weights, {1}, KeepDims::yes);
    weights = where(equal(total, 0), weights, weights / total);
  }
  Shape shape = x.shape();
  shape[axis] = positions.size(0);
  return reduce(*x.graph, Op::add, shape, {taps}, [&](const Index& i, const Index& r) {
    const Index entry{i[axis], r[0]};
    const Scalar zero = literal(x.dtype(), 0.0);  // a tap without weight must not bring in a NaN
    return apply(Op::select, {apply(Op::equal, {weights(entry), zero}), zero,
                              weights(entry) * look_up(x, i, {axis}, {safe(entry)}, Negative::is_error)});
  });
}

Value resize_nearest(Value x, int axis, const Sampling& sampling, Nearest rule) {
  if (changes_nothing(x, axis, sampling)) return x;
  if (doubles(x, axis, sampling)) return repeat_each(x, axis, 2);
  return take(x, axis, {nearest_sources(x, axis, sampling, rule)}, Negative::is_error);
}

Value nearest_gradient(Value gradient, int axis, const Sym& size, const Sampling& sampling, Nearest rule) {
  const Value x = source_of(gradient, axis, size);
  if (changes_nothing(x, axis, sampling)) return gradient;
  if (doubles(x, axis, sampling)) {
    const Value pairs = windows(gradient, axis, 2, 2);
    return select(pairs, -1, 0) + select(pairs, -1, 1);
  }
  const Value sources = nearest_sources(x, axis, sampling, rule);
  const Value results = results_reaching(x, axis, sampling, sources, 2);
  const Value reaches =
      equal(take(sources, 0, {results}, Negative::is_error), unsqueeze(counting(x, size), {1}));
  return weighted_runs(gradient, axis, {results, cast(reaches, x.dtype()), reaches});
}

Value resize_smooth(Value x, int axis, const Sampling& sampling, Filter filter) {
  require_float("resize", x);
  const Sym size = x.size(axis);
  if (changes_nothing(x, axis, sampling)) return x;
  const Positions at = smooth_positions(x, axis, sampling, filter);

  const auto term = [&](int tap) {
    const Value elements = take(x, axis, {inside(at.before + tap, size)}, Negative::is_error);
    return elements * along(filter_weight(at.fraction + -tap, filter, cubic_parameter), x, axis);
  };
  const int reach = taps_of(filter) / 2;
  Value sum = term(1 - reach);
  for (int tap = 2 - reach; tap <= reach; ++tap) sum = sum + term(tap);
  return sum;
}

/// Positions only rise, so the results that an element reaches are a run, and nothing is scattered.
Value smooth_gradient(Value gradient, int axis, const Sym& size, const Sampling& sampling, Filter filter) {
  const Value x = source_of(gradient, axis, size);
  if (changes_nothing(x, axis, sampling)) return gradient;
  const Positions at = smooth_positions(x, axis, sampling, filter);
  const int reach = taps_of(filter) / 2;
  // A line's positions below zero count as zero, which gives the second element half an element more.
  const Value results =
      results_reaching(x, axis, sampling, inside(at.before + reach, size), filter == Filter::linear ? 5 : 8);
  const Value elements = counting(x, size);
  const Value before = take(at.before, 0, {results}, Negative::is_error);
  const Value fraction = take(at.fraction, 0, {results}, Negative::is_error);
  Taps taps{results, number_like(x, 0), cast(whole(x, 0), DType::boolean)};
  for (int tap = 1 - reach; tap <= reach; ++tap) {
    const Value reaches = equal(inside(before + tap, size), unsqueeze(elements, {1}));
    taps.weights = taps.weights + where(reaches, filter_weight(fraction + -tap, filter, cubic_parameter), 0);
    taps.is_used = taps.is_used | reaches;
  }
  return weighted_runs(gradient, axis, taps);
}

Value shrink_by_area(Value x, int axis, const Sampling& sampling) {
  constexpr double least_overlap = 1e-3;  // as in OpenCV
  require_float("resize", x);
  const Sym& size = x.size(axis);
  const Value step = spacing(x, axis, sampling, DType::float64);
  const Value start = unsqueeze(step * cast(counting(x, sampling.size), DType::float64), {1});
  const Value end = minimum(start + step, cast(whole(x, size), DType::float64));
  const Sym most_taps = min(ceil_div(size, sampling.size) + 1, size);
  const Value source =
      minimum(cast(start, DType::int64), whole(x, size - most_taps)) + counting(x, most_taps);
  const Value edge = cast(source, DType::float64);
  const Value overlap = minimum(edge + 1, end) - maximum(edge, start);
  const Value is_used = less(number_like(overlap, least_overlap), overlap);
  return weighted_runs(x, axis, {source, cast(overlap / (end - start), x.dtype()), is_used});
}

Value grow_by_area(Value x, int axis, const Sampling& sampling) {
  require_float("resize", x);
  const Value step = spacing(x, axis, sampling, DType::float64);
  const Value number = cast(counting(x, sampling.size), DType::float64);
  const Value first = round(number * step, Rounding::down);
  const Value beyond = relu(number + 1 - (first + 1) / step);
  return interpolate(x, axis, cast(first + (beyond - round(beyond, Rounding::down)), x.dtype()), {});
}

Value resize_antialiased(Value x, int axis, const Sampling& sampling, Filter filter) {
  require_float("resize", x);
  if (sampling.size == x.size(axis)) return x;
  return weighted_runs(x, axis, antialiasing_taps(x, axis, sampling, filter));
}

Value antialiased_gradient(Value gradient, int axis, const Sym& size, const Sampling& sampling,
                           Filter filter) {
  if (sampling.size == size) return gradient;
  const Value zeros = source_of(gradient, axis, size);
  const Taps taps = antialiasing_taps(zeros, axis, sampling, filter);
  const Selection places = indexed(zeros, axis, {taps.sources}, Negative::is_error);
  const Value shares = map(*gradient.graph, places.shape, [&](Index i) {
    const Index entry{i[axis], i[axis + 1]};
    i.erase(i.begin() + axis + 1);
    return apply(Op::select,
                 {taps.is_used(entry), taps.weights(entry) * gradient(i), literal(gradient.dtype(), 0.0)});
  });
  return scatter(places, Op::add, shares);
}

}  // namespace strop::ops
