#include "ops/ordering.h"

#include <bit>

#include "ir/unsigned.h"
#include "ops/indexing.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// An int32 or int64 with the same order, in which NaN is the greatest and the two zeros are equal.
Scalar sort_key(const Scalar& x) {
  if (x->dtype == DType::uint64) return signed_key(x);
  if (!is_float(x->dtype)) return strop::cast(x, size_of(x->dtype) < 4 ? DType::int32 : widened(x->dtype));
  const Scalar bits = apply(Op::bits, {strop::widen(x)});
  const Scalar largest = identity_of(Op::min, bits->dtype);
  const Scalar size = apply(Op::bit_and, {bits, largest});
  const Scalar is_negative = apply(Op::less, {bits, literal(bits->dtype, 0.0)});
  return apply(Op::select, {apply(Op::equal, {x, x}),
                            apply(Op::select, {is_negative, apply(Op::neg, {size}), size}), largest});
}

/// From this length on, counting is faster than sorting.
constexpr int64_t shortest_counted_row = 1 << 16;

/// Radix selection along the last axis, by two histograms of 16 bits. `rank` has size 1 there.
Value position_by_counting(Value rows, Value rank) {
  constexpr int half_bits = 16;
  constexpr int64_t bins = 1 << half_bits;
  const Value keys = elementwise("select", {rows}, [](const Elements& x) { return sort_key(x[0]); });
  const auto count_of = [](Value truths) {
    return reduce(Op::add, cast(truths, DType::int64), {-1}, KeepDims::yes);
  };
  Shape shape = rows.shape();
  shape.back() = bins + 1;  // the last is for the elements that do not count
  const Value zeros = full(*rows.graph, shape, index_value(0));
  // The bin in which the rank falls. The rank then counts from its start.
  const auto bin_among = [&](Value digits) {
    const Value counts =
        scatter(indexed_along(zeros, -1, digits, Negative::is_error), Op::add, whole(rows, 1));
    const Value is_before = less_equal(scan(Op::add, counts, -1), rank);
    rank = rank - reduce(Op::add, where(is_before, counts, 0), {-1}, KeepDims::yes);
    return cast(count_of(is_before), DType::int32);
  };
  const Value upper = pointwise(Op::shift_right, {keys, number_like(keys, half_bits)}) + bins / 2.0;
  const Value lower = keys & number_like(keys, bins - 1);
  const Value has_upper = equal(upper, bin_among(upper));
  const Value has_key = has_upper & equal(lower, bin_among(where(has_upper, lower, bins)));
  return count_of(less_equal(scan(Op::add, cast(has_key, DType::int64), -1), rank));
}

/// Where the element of that rank is, in ascending order. `rank` has size 1 along the axis.
Value position_of_rank(Value x, int64_t axis, Value rank) {
  const Sym& size = x.size(resolve_axis("select", axis, x.rank()));
  if (hint_of(size) < shortest_counted_row || sort_key(x(Index(x.rank())))->dtype != DType::int32)
    return take_along(sorted_positions(x, axis, size, Direction::ascending), axis, rank, Negative::is_error);
  return transpose(position_by_counting(transpose(x, axis, -1), transpose(rank, axis, -1)), axis, -1);
}

}  // namespace

Value scan(Op combine, Value x, int64_t axis) {
  // Each partial sum is a result, so it cannot be taken in blocks. float64 keeps it from drifting.
  const bool is_exact = combine == Op::min || combine == Op::max;
  const DType wide = is_float(x.dtype()) ? DType::float64 : DType::int64;
  const Value terms = transpose(is_exact ? x : cast(x, wide), axis, -1);
  const int id = x.graph->add({.kind = NodeKind::scan,
                               .shape = terms.shape(),
                               .combine = combine,
                               .body = terms(as_indices(axes_of(terms.node())))});
  return transpose(cast({x.graph, id}, x.dtype()), axis, -1);
}

Value running_extreme_position(Op extreme, Value x, int64_t axis) {
  const Value is_met = equal(x, scan(extreme, x, axis)) | is_nan(x);
  return scan(Op::max, where(is_met, positions_along(x, axis), whole(x, 0)), axis);
}

Value extreme_position(Op extreme, Value x, int64_t axis, KeepDims keep) {
  const Value is_met = equal(x, reduce(extreme, x, {axis}, KeepDims::yes)) | is_nan(x);
  const Value beyond = full(*x.graph, {}, identity_of(Op::min, DType::int64));
  return reduce(Op::min, where(is_met, positions_along(x, axis), beyond), {axis}, keep);
}

Value sorted_positions(Value x, int64_t axis, const Sym& count, Direction direction) {
  const Value rows = transpose(x, axis, -1);
  x.graph->expect(min(count, rows.size(-1) - count), "sort: it cannot keep more elements than there are");
  Node node{.kind = NodeKind::sort, .shape = rows.shape(), .reduced = {rows.size(-1)}};
  node.shape.back() = count;
  Index index = as_indices(axes_of(node));
  index.back() = reduce_axes_of(node)[0];
  node.body = sort_key(rows(index));
  if (direction == Direction::descending)
    node.body = apply(Op::bit_xor, {node.body, literal(node.body->dtype, -1.0)});
  return transpose({x.graph, x.graph->add(std::move(node))}, axis, -1);
}

Value median_position(Value x, int64_t axis, bool skip_nan) {
  const Sym& size = x.size(resolve_axis("median", axis, x.rank()));
  const Value numbers = reduce(Op::add, cast(equal(x, x), DType::int64), {axis}, KeepDims::yes);
  const Value middle = (numbers + -1) / whole(x, 2);
  const Value rank = skip_nan ? middle : where(equal(numbers, whole(x, size)), middle, numbers);
  return position_of_rank(x, axis, rank);
}

/// A bisection, unrolled as far as the longest sequence can need.
Value insertion_position(Value sorted, Value values, Side side) {
  require(sorted.rank() == 1 || (sorted.rank() > 0 && sorted.rank() == values.rank()),
          "searchsorted: the shapes do not match");
  const Sym size = sorted.size(-1);
  const auto steps =
      static_cast<int>(std::bit_width<uint64_t>(std::min(range_of(size).max, largest_wide_size)));
  return map(*values.graph, values.shape(), [&](const Index& i) {
    Scalar start = index_value(0);
    Scalar end = index_value(size);
    for (int step = 0; step < steps; ++step) {
      const Scalar middle = apply(Op::shift_right, {start + end, index_value(1)});
      const Scalar probe = look_up(sorted, sorted.rank() == 1 ? Index(1) : i, {sorted.rank() - 1},
                                   {apply(Op::min, {middle, index_value(size - 1)})}, Negative::is_error);
      const Scalar goes_before = apply(side == Side::left ? Op::less_equal : Op::less, {values(i), probe});
      start = apply(Op::select, {goes_before, start, apply(Op::min, {middle + index_value(1), end})});
      end = apply(Op::select, {goes_before, middle, end});
    }
    return when({size - 1}, start, index_value(0));
  });
}

}  // namespace strop::ops
