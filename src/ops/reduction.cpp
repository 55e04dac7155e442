#include "ops/reduction.h"

#include <cfloat>
#include <cmath>

#include "ops/indexing.h"
#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// Resolved and sorted. A tensor without axes accepts 0 and -1, as in PyTorch.
std::vector<int> distinct_axes(Value x, const std::vector<int64_t>& axes) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    const int along = resolve_axis("reduce", axis, std::max(x.rank(), 1));
    if (along < x.rank() && !contains(result, along)) result.push_back(along);
  }
  std::ranges::sort(result);
  return result;
}

Shape sizes_along(Value x, const std::vector<int>& axes) {
  Shape sizes;
  for (const int axis : axes) sizes.push_back(x.size(axis));
  return sizes;
}

Value count_along(Value x, const std::vector<int64_t>& axes) {
  return full(*x.graph, {},
              strop::cast(index_value(product(sizes_along(x, distinct_axes(x, axes)))), x.dtype()));
}

Value is_finite(Value x) { return less(abs(x), HUGE_VAL); }

constexpr int64_t pilot_share = 16;

/// The longest of these axes, if that is long enough to take a pilot from. Nothing where two passes cost as
/// little: over a small tensor, over rows that stay in the cache, or for a few terms.
std::optional<int> axis_to_sample(Value x, const std::vector<int>& axes) {
  constexpr int64_t fewest_elements = 1 << 17;
  constexpr int64_t longest_row = 1 << 16;
  const bool is_short_row = axes == std::vector{x.rank() - 1} && hint_of(x.size(-1)) <= longest_row;
  if (axes.empty() || is_short_row || hint_of(product(x.shape())) < fewest_elements ||
      widened(x.dtype()) != x.dtype())
    return std::nullopt;
  const int longest = std::ranges::max(axes, {}, [&](int axis) { return hint_of(x.size(axis)); });
  return 2 * hint_of(x.size(longest)) >= pilot_share ? std::optional(longest) : std::nullopt;
}

/// The least and the greatest element. If they are equal, each moves out by 1, or to the next float if that
/// is farther.
std::pair<Value, Value> span_of(Value x) {
  const Value least = reduce(Op::min, x, all_axes(x), KeepDims::no);
  const Value greatest = reduce(Op::max, x, all_axes(x), KeepDims::no);
  // v ± ⅝ε|v| rounds to a neighbour of v, wherever v lies between two powers of two.
  const Value to_neighbour = abs(least) * (0.625 * (x.dtype() == DType::float64 ? DBL_EPSILON : FLT_EPSILON));
  // In float32, a kernel that multiplies would take two denormals for equal.
  const Value are_equal = equal(cast(least, DType::float64), cast(greatest, DType::float64));
  const Value margin = where(are_equal, maximum(to_neighbour, number_like(x, 1)), 0);
  return {where(is_finite(least - margin), least - margin, least),
          where(is_finite(greatest + margin), greatest + margin, greatest)};
}

}  // namespace

Value reduce(Op combine, Value x, const std::vector<int64_t>& axes, KeepDims keep) {
  const bool accumulates = combine == Op::add || combine == Op::mul;
  if (accumulates && x.dtype() == DType::boolean)
    return reduce(combine == Op::add ? Op::max : Op::min, x, axes, keep);
  if (accumulates && widened(x.dtype()) != x.dtype())
    return cast(reduce(combine, widen(x), axes, keep), x.dtype());
  if (x.dtype() == DType::uint64) {  // kernels compare with a sign
    const Value top_bit = full(*x.graph, {}, index_value(INT64_MIN));
    return cast(reduce(combine, widen(x) ^ top_bit, axes, keep) ^ top_bit, x.dtype());
  }
  const std::vector<int> along = distinct_axes(x, axes);
  Shape shape = x.shape();
  for (const int axis : along) shape[axis] = 1;
  const Value kept = reduce(*x.graph, combine, shape, sizes_along(x, along), [&](Index i, const Index& r) {
    for (size_t n = 0; n < along.size(); ++n) i[along[n]] = r[n];
    return x(i);
  });
  return keep == KeepDims::yes ? kept : squeeze(kept, axes);
}

Value mean(Value x, const std::vector<int64_t>& axes, KeepDims keep) {
  if (widened(x.dtype()) != x.dtype() && x.dtype() != DType::uint64)
    return cast(mean(widen(x), axes, keep), x.dtype());
  return reduce(Op::add, x, axes, keep) / count_along(x, axes);
}

/// Where the data outgrows the cache it is read once, as Σd and Σd² with d = x - pilot. The pilot is the mean
/// of a sixteenth of it, so (pilot - mean)² ≤ 16 × variance, and the subtraction below cancels four bits at
/// most.
Moments moments(Value x, const std::vector<int64_t>& axes, double correction) {
  const Value count = count_along(x, axes);
  const Value divisor = relu(count + -correction);
  const std::optional<int> sampled = axis_to_sample(x, distinct_axes(x, axes));
  if (!sampled) {
    const Value centre = mean(x, axes, KeepDims::yes);
    const Value centred = x - centre;
    return {centre, reduce(Op::add, centred * centred, axes, KeepDims::yes) / divisor};
  }
  const Value guess =
      mean(slice(x, *sampled, 0, ceil_div(x.size(*sampled), pilot_share), 1), axes, KeepDims::yes);
  const Value pilot = where(is_finite(guess), guess, 0);
  const Value deviation = x - pilot;
  const Value sum = reduce(Op::add, deviation, axes, KeepDims::yes);
  constexpr double headroom = 4 * pilot_share;  // so that Σd² overflows no sooner than the variance's own sum
  const Value squares = reduce(Op::add, deviation * (1 / headroom) * deviation, axes, KeepDims::yes);
  const Value centred =
      where(is_finite(squares), relu(squares - sum * (1 / headroom) / count * sum), squares);
  return {pilot + sum / count, centred / divisor * headroom};
}

Value variance(Value x, const std::vector<int64_t>& axes, double correction, KeepDims keep) {
  const Value kept = moments(x, axes, correction).variance;
  return keep == KeepDims::yes ? kept : squeeze(kept, axes);
}

Value vector_norm(Value x, double p) {
  const Value sizes = abs(x);
  if (p == HUGE_VAL) return relu(reduce(Op::max, sizes, {-1}, KeepDims::no));
  if (p == 0) return reduce(Op::add, cast(cast(x, DType::boolean), x.dtype()), {-1}, KeepDims::no);
  return power(reduce(Op::add, power(sizes, p), {-1}, KeepDims::no), 1 / p);
}

Value vector_norm_derivative(Value x, Value norms, double p) {
  const Value sign = cast(less(-x, 0), x.dtype()) - cast(less(x, 0), x.dtype());
  if (p == 0 || p == 1) return sign * p;
  if (p == HUGE_VAL) return where(equal(abs(x), norms), sign, 0);
  return where(equal(x, 0) | equal(norms, 0), number_like(x, 0), sign * power(abs(x) / norms, p - 1));
}

Value histogram(Value x, const Sym& bins, double low, double high) {
  require_float("histogram", x);
  x.graph->expect(bins - 1, "histogram: there must be at least one bin");
  const auto rounded = [&](double number) { return literal(x.dtype(), number)->value.real; };
  const double width = rounded(rounded(high) - rounded(low));
  const auto most_bins = static_cast<double>(range_of(bins).max);
  require(low == high || (width > 0 && std::isfinite(rounded(width * most_bins))),
          "histogram: [{}, {}] cannot be divided into bins in {}", low, high, name_of(x.dtype()));

  const auto [left, right] = low == high ? span_of(x) : std::pair(number_like(x, low), number_like(x, high));
  const Value count = cast(whole(x, bins), x.dtype());
  // In PyTorch's order of operations, whose rounding decides for an element next to an edge.
  const Value bin = minimum(cast((x - left) * count / (right - left), DType::int64), whole(x, bins - 1));
  const Value is_inside = less_equal(left, x) & less_equal(x, right);
  const Value place =
      where(is_finite((right - left) * count), where(is_inside, bin, whole(x, bins)), -1);  // -1 fails
  const Value zeros = full(*x.graph, {bins + 1}, index_value(0));  // the last is for what lies outside
  return slice(scatter(indexed(zeros, 0, {place}, Negative::is_error), Op::add, whole(x, 1)), 0, 0, bins, 1);
}

Value softmax(Value x, int64_t axis, MaskedRow masked) {
  require_float("softmax", x);
  const Value zero = number_like(x, 0);
  Value peak = reduce(Op::max, x, {axis}, KeepDims::yes);
  if (masked == MaskedRow::zeros) peak = where(equal(peak, number_like(x, -HUGE_VAL)), zero, peak);
  const Value weights = exp(x - peak);
  const Value total = reduce(Op::add, weights, {axis}, KeepDims::yes);
  return weights * (masked == MaskedRow::zeros ? where(equal(total, zero), zero, 1 / total) : 1 / total);
}

Value log_softmax(Value x, int64_t axis) {
  const Value shifted = x - reduce(Op::max, x, {axis}, KeepDims::yes);
  return shifted - log(reduce(Op::add, exp(shifted), {axis}, KeepDims::yes));
}

Value layer_norm(Value x, int64_t first_axis, std::optional<Value> gain, std::optional<Value> bias,
                 double eps) {
  require_float("layer_norm", x);
  const std::vector<int64_t> axes = axes_from(x, first_axis);
  const Moments own = moments(x, axes, 0);
  Value result = (x - own.mean) * rsqrt(own.variance + eps);
  if (gain) result = result * *gain;
  return bias ? result + *bias : result;
}

Value rms_norm(Value x, int64_t first_axis, Value gain, double eps) {
  return x * rsqrt(mean(x * x, axes_from(x, first_axis), KeepDims::yes) + eps) * gain;
}

std::vector<int64_t> axes_from(Value x, int64_t first_axis) {
  std::vector<int64_t> axes = all_axes(x);
  axes.erase(axes.begin(), axes.begin() + resolve_axis("norm", first_axis, x.rank()));
  return axes;
}

Value group_norm(Value x, const Sym& groups, double eps) {
  Shape grouped = x.shape();
  grouped.at(1) = x.size(1) / groups;
  grouped.insert(grouped.begin() + 1, groups);
  return reshape(layer_norm(reshape(x, grouped), 2, std::nullopt, std::nullopt, eps), x.shape());
}

Value log_sum_exp(Value x, const std::vector<int64_t>& axes, KeepDims keep) {
  const Value peak = reduce(Op::max, x, axes, KeepDims::yes);
  const Value is_peak = equal(x, peak);
  const Value others = reduce(Op::add, where(logical_not(is_peak), exp(x - peak), 0), axes, KeepDims::yes);
  const Value result =
      log1p(reduce(Op::add, cast(is_peak, x.dtype()), axes, KeepDims::yes) - 1 + others) + peak;
  return keep == KeepDims::yes ? result : squeeze(result, axes);
}

Value batch_norm(Value x, std::optional<Value> gain, std::optional<Value> bias, Value mean, Value variance,
                 double eps) {
  const Value scale = gain ? *gain * rsqrt(variance + eps) : rsqrt(variance + eps);
  const Value result = (x - per_channel(mean, x.rank())) * per_channel(scale, x.rank());
  return bias ? result + per_channel(*bias, x.rank()) : result;
}

Value per_channel(Value vector, int rank) {
  require(vector.rank() == 1 && rank >= 2, "shape {} is not one value for each channel",
          vector.graph->describe(vector.shape()));
  Shape shape(rank - 1, 1);
  shape[0] = vector.size(0);
  return reshape(vector, shape);
}

}  // namespace strop::ops
