#include "ops/counted.h"

#include "ops/indexing.h"
#include "ops/ordering.h"
#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

constexpr int64_t most_sorted_columns = 64;

Value at(Value vector, Value positions) { return take(vector, 0, {positions}, Negative::is_error); }

/// A vector of `size` zeros, with `values` at `positions`.
Value placed(const Sym& size, Value positions, Op combine, Value values) {
  return scatter(indexed(full(*values.graph, {size}, index_value(0)), 0, {positions}, Negative::is_error),
                 combine, values);
}

/// For each row, how many come before it in a dictionary. It compares every pair.
Value lexical_ranks(Value rows) {
  const Value a = unsqueeze(rows, {1});
  const Value b = unsqueeze(rows, {0});
  const auto first_where = [&](Value holds) {
    return reduce(Op::min, where(holds, positions_along(holds, 2), whole(rows, rows.size(1))), {2},
                  KeepDims::no);
  };
  return reduce(Op::add, cast(less(first_where(less(b, a)), first_where(less(a, b))), DType::int64), {1},
                KeepDims::no);
}

/// The positions of the rows, as in a dictionary. Stable sorts by each column give that, from the last one
/// back.
Value lexical_order(Value rows) {
  const auto order_of = [&](Value keys) {
    return sorted_positions(keys, 0, rows.size(0), Direction::ascending);
  };
  if (!can_sort_rows(rows)) return order_of(lexical_ranks(rows));
  Value order = order_of(select(rows, 1, -1));
  for (int64_t column = rows.size(1).constant() - 2; column >= 0; --column)
    order = at(order, order_of(at(select(rows, 1, column), order)));
  return order;
}

}  // namespace

Value true_positions(Value mask, const ReadSize& read) {
  const Value ones = cast(mask, DType::int64);
  const Sym count = read(reduce(Op::add, ones, {0}, KeepDims::no), range_of(mask.size(0)).max);
  // The others all go to one place past the end.
  const Value places = where(mask, scan(Op::add, ones, 0) - 1, whole(mask, count));
  const Value padded = placed(count + 1, places, Op::select, positions_along(mask, 0));
  return map(*mask.graph, {count}, padded);
}

Value nonzero(Value x, const ReadSize& read) {
  const Value flat = true_positions(reshape(cast(x, DType::boolean), {product(x.shape())}), read);
  std::vector<Value> coordinates(x.rank());
  Value rest = flat;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Value size = whole(x, max(x.size(axis), 1));
    coordinates[axis] = axis == 0 ? rest : rest - rest / size * size;
    rest = rest / size;
  }
  return x.rank() == 0 ? unsqueeze(flat, {0}) : stack(coordinates, 0);
}

bool can_sort_rows(Value rows) {
  return rows.size(1).is_constant() && rows.size(1) != 0 && rows.size(1).constant() <= most_sorted_columns;
}

Unique runs_of(Value rows, NaNs nans, const ReadSize& read) {
  const Value earlier =
      map(*rows.graph, rows.shape(), [&](const Index& i) { return rows({max(i[0] - 1, 0), i[1]}); });
  const Value same =
      nans == NaNs::equal ? equal(rows, earlier) | (is_nan(rows) & is_nan(earlier)) : equal(rows, earlier);
  const Value repeats = reduce(Op::min, same, {1}, KeepDims::no);
  const Value starts = logical_not(repeats) | equal(positions_along(repeats, 0), 0);
  const Value first = true_positions(starts, read);
  const Value inverse = scan(Op::add, cast(starts, DType::int64), 0) - 1;
  return {first, inverse, placed(first.size(0), inverse, Op::add, whole(rows, 1))};
}

Unique unique_rows(Value rows, bool sorted, NaNs nans, const ReadSize& read) {
  const Value order = lexical_order(rows);
  const Unique runs = runs_of(at(rows, order), nans, read);
  const Value first = at(order, runs.first);
  const Value inverse = placed(rows.size(0), order, Op::select, runs.inverse);
  if (sorted) return {first, inverse, runs.counts};
  const Value by_place = sorted_positions(first, 0, first.size(0), Direction::ascending);
  return {at(first, by_place),
          at(placed(first.size(0), by_place, Op::select, positions_along(by_place, 0)), inverse),
          at(runs.counts, by_place)};
}

}  // namespace strop::ops
