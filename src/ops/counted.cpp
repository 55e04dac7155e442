#include "ops/counted.h"

#include "ops/indexing.h"
#include "ops/ordering.h"
#include "ops/pointwise.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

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

Unique unique_rows(Value rows, bool sorted, const ReadSize& read) {
  const Sym& total = rows.size(0);
  const Value keys = rows.size(1) == 1 ? squeeze(rows, {1}) : lexical_ranks(rows);
  const Value order = sorted_positions(keys, 0, total, Direction::ascending);
  const Value ranked = at(keys, order);
  const Value earlier = map(*rows.graph, {total}, [&](const Index& i) { return ranked({max(i[0] - 1, 0)}); });
  const Value repeats = equal(ranked, earlier) | (is_nan(ranked) & is_nan(earlier));
  const Value starts = logical_not(repeats) | equal(positions_along(ranked, 0), 0);

  Unique result{at(order, true_positions(starts, read)),
                placed(total, order, Op::select, scan(Op::add, cast(starts, DType::int64), 0) - 1),
                {}};
  const Sym count = result.first.size(0);
  if (!sorted) {
    const Value by_place = sorted_positions(result.first, 0, count, Direction::ascending);
    result.first = at(result.first, by_place);
    result.inverse = at(placed(count, by_place, Op::select, positions_along(by_place, 0)), result.inverse);
  }
  result.counts = placed(count, result.inverse, Op::add, whole(rows, 1));
  return result;
}

}  // namespace strop::ops
