#include "ops/factorisation.h"

#include "ops/indexing.h"
#include "ops/ordering.h"
#include "ops/pointwise.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/rounding.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// A loop keeps every state, and unrolled steps each have code of their own.
constexpr int64_t most_unrolled_steps = 16;

Shape batch_of(Value matrices) {
  require(matrices.rank() >= 2, "a matrix needs two axes, but this has {}", matrices.rank());
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

/// Within this file, matrices are [row, column, matrix], and a vector is one column.
class Batch {
 public:
  explicit Batch(const std::vector<Value>& matrices) {
    for (const Value x : matrices) shape_ = broadcast_shapes(*x.graph, "solve", shape_, batch_of(x));
  }

  Value packed(Value x) const {
    const Value all = expand(x, with(x.size(-2), x.size(-1)));
    return stored_row_major(move_axis(reshape(all, {product(shape_), x.size(-2), x.size(-1)}), 0, 2));
  }

  Value unpacked(Value x) const { return reshape(move_axis(x, 2, 0), with(x.size(0), x.size(1))); }

 private:
  Shape with(const Sym& rows, const Sym& columns) const {
    Shape shape = shape_;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  }

  Shape shape_;
};

Value as_column(Value vector) { return unsqueeze(vector, {-1}); }

/// Row or column k, with its axis kept.
Value line(Value x, int axis, const Sym& k) {
  Shape shape = x.shape();
  shape[axis] = 1;
  return map(*x.graph, shape, [&](Index i) {
    i[axis] = k;
    return x(i);
  });
}

Value element(Value x, const Sym& k) { return line(line(x, 0, k), 1, k); }

/// One of three that broadcast, by whether an element lies before, at or after k on the axis.
Value around(int axis, const Sym& k, Value before, Value at, Value after) {
  Graph& graph = *at.graph;
  Shape shape = broadcast_shapes(graph, "solve", before.shape(), at.shape());
  shape = broadcast_shapes(graph, "solve", shape, after.shape());
  return map(graph, shape, [&](const Index& i) {
    const auto of = [&](Value x) { return x(broadcast_index(x.shape(), i)); };
    return when({i[axis] - k - 1}, of(after), when({i[axis] - k}, of(at), of(before)));
  });
}

std::vector<Value> after_steps(const Sym& count, std::vector<Value> states, const LoopBody& step) {
  const auto each = [](std::vector<Value> values, const std::function<Value(Value)>& change) {
    std::ranges::transform(values, values.begin(), change);
    return values;
  };
  if (count.is_constant() && count.constant() <= most_unrolled_steps) {
    for (int64_t k = 0; k < count.constant(); ++k) states = each(step(k, states), stored_row_major);
    return states;
  }
  const auto with_axis = [](Value x) { return unsqueeze(x, {0}); };
  const auto body = [&](const Sym& k, const std::vector<Value>& given) {
    return each(step(k, each(given, [](Value x) { return squeeze(x, {0}); })), with_axis);
  };
  return each(loop(count, each(states, with_axis), body), [&](Value x) { return select(x, 0, count); });
}

Value after_steps(const Sym& count, Value state, const std::function<Value(const Sym&, Value)>& step) {
  return after_steps(count, std::vector{state}, [&](const Sym& k, const std::vector<Value>& states) {
    return std::vector{step(k, states[0])};
  })[0];
}

Value row_numbers(Value x) { return unsqueeze(counting(x, x.size(0)), {1, 2}); }

/// Each matrix has its own position. A sum of selections takes whole vectors, where a lookup would gather.
Value row_at(Value x, Value position) {
  return reduce(Op::add, where(equal(row_numbers(x), position), x, 0), {0}, KeepDims::yes);
}

/// Half of a swap: row k in the place of the other.
Value with_row_moved(Value x, const Sym& k, Value other) {
  return where(equal(row_numbers(x), other), line(x, 0, k), x);
}

/// Pᵀ x, or P x if the swaps are undone.
Value permuted(Value start, Value pivots, bool undoes) {
  return after_steps(pivots.size(0), start, [&](const Sym& step, Value x) {
    const Sym k = undoes ? pivots.size(0) - 1 - step : step;
    const Value moved = with_row_moved(x, k, line(pivots, 0, k));
    return around(0, k, moved, row_at(x, line(pivots, 0, k)), moved);
  });
}

/// Forward or back substitution.
Value substituted(Value t, Triangle triangle, bool has_unit_diagonal, Value b) {
  const Sym n = unify(*t.graph, t.size(0), b.size(0), "solve: the matrices' sizes do not match");
  return after_steps(n, b, [&](const Sym& step, Value x) {
    const Sym k = triangle == Triangle::lower ? step : n - 1 - step;
    const Value row = has_unit_diagonal ? line(x, 0, k) : line(x, 0, k) / element(t, k);
    const Value rest = x - line(t, 1, k) * row;
    return triangle == Triangle::lower ? around(0, k, x, row, rest) : around(0, k, rest, row, x);
  });
}

/// (1 - τ v vᵀ) x, where v is `column` below row k, 1 in that row, and 0 above it.
Value reflection_of(Value x, const Sym& k, Value column, Value tau) {
  const Value zero = number_like(x, 0);
  const Value v = around(0, k, zero, zero + 1, column);
  const Value result = x - v * (tau * reduce(Op::add, around(0, k, zero, x, v * x), {0}, KeepDims::yes));
  return around(0, k, x, result, result);
}

}  // namespace

Value identity_like(Value x) {
  return cast(equal(positions_along(x, -2), positions_along(x, -1)), x.dtype());
}

Value triangle_of(Value x, Triangle triangle) {
  const Value row = positions_along(x, -2);
  const Value column = positions_along(x, -1);
  return where(triangle == Triangle::lower ? less_equal(column, row) : less_equal(row, column), x, 0);
}

Value first_failure(Value x, const std::function<Value(Value diagonal)>& fails) {
  const Value values = diagonal(x, 0, -2, -1);
  const Value none = whole(x, values.size(-1) + 1);
  const Value first =
      reduce(Op::min, where(fails(values), positions_along(values, -1) + 1, none), {-1}, KeepDims::no);
  return where(less(first, none), first, 0);
}

LuFactors lu_factors(Value x) {
  const Batch batch({x});
  const Value start = batch.packed(x);
  const Sym count = min(x.size(-2), x.size(-1));
  const auto eliminate = [](const Sym& k, const std::vector<Value>& states) {
    const Value sizes = abs(line(states[0], 1, k));
    const Value best =
        extreme_position(Op::max, around(0, k, number_like(sizes, -1), sizes, sizes), 0, KeepDims::yes);
    const Value top = row_at(states[0], best);
    const Value rest = with_row_moved(states[0], k, best);
    const Value pivot = line(top, 1, k);
    const Value factors =
        stored_row_major(where(equal(pivot, 0), line(rest, 1, k), line(rest, 1, k) / pivot));
    return std::vector{around(0, k, states[0], top, around(1, k, rest, factors, rest - factors * top)),
                       around(0, k, states[1], best, states[1])};
  };
  const std::vector<Value> ends =
      after_steps(count, {start, full(*x.graph, {count, 1, start.size(2)}, index_value(0))}, eliminate);
  return {batch.unpacked(ends[0]), squeeze(batch.unpacked(ends[1]), {-1})};
}

Value permutation_matrix(const LuFactors& lu) {
  const Batch batch({lu.both});
  const Value numbers = batch.packed(as_column(counting(lu.both, lu.both.size(-2))));
  const Value order = batch.unpacked(permuted(numbers, batch.packed(as_column(lu.pivots)), true));
  return cast(equal(order, counting(order, order.size(-2))), lu.both.dtype());
}

Value permutation_sign(const LuFactors& lu) {
  const Value stays = equal(lu.pivots, positions_along(lu.pivots, -1));
  return reduce(Op::mul, where(stays, number_like(lu.both, 1), -1), {-1}, KeepDims::no);
}

Value determinant(const LuFactors& lu) {
  unify(*lu.both.graph, lu.both.size(-1), lu.both.size(-2), "det: the matrices are not square");
  return reduce(Op::mul, diagonal(lu.both, 0, -2, -1), {-1}, KeepDims::no) * permutation_sign(lu);
}

Value lu_solve(const LuFactors& lu, Value b, bool is_transposed) {
  const Batch batch({lu.both, b});
  const Value both = batch.packed(is_transposed ? transpose(lu.both, -2, -1) : lu.both);
  const Value pivots = batch.packed(as_column(lu.pivots));
  Value x = is_transposed ? batch.packed(b) : permuted(batch.packed(b), pivots, false);
  x = substituted(both, Triangle::upper, is_transposed,
                  substituted(both, Triangle::lower, !is_transposed, x));
  return batch.unpacked(is_transposed ? permuted(x, pivots, true) : x);
}

Value inverse(const LuFactors& lu) { return lu_solve(lu, identity_like(lu.both), false); }

Value triangular_solve(Value t, Triangle triangle, bool has_unit_diagonal, Value b) {
  const Batch batch({t, b});
  return batch.unpacked(substituted(batch.packed(t), triangle, has_unit_diagonal, batch.packed(b)));
}

Value cholesky(Value x) {
  const Batch batch({x});
  const Value ends = after_steps(x.size(-1), batch.packed(x), [](const Sym& k, Value a) {
    const Value root = sqrt(element(a, k));
    const Value column = stored_row_major(around(0, k, number_like(a, 0), root, line(a, 1, k) / root));
    return around(1, k, a, column, a - column * transpose(column, 0, 1));
  });
  return batch.unpacked(ends);
}

Value cholesky_solve(Value lower, Value b) {
  const Batch batch({lower, b});
  const Value l = batch.packed(lower);
  const Value half = substituted(l, Triangle::lower, false, batch.packed(b));
  return batch.unpacked(substituted(transpose(l, 0, 1), Triangle::upper, false, half));
}

QrFactors qr_factors(Value x) {
  const Batch batch({x});
  const Value start = batch.packed(x);
  const Sym count = min(x.size(-2), x.size(-1));
  const auto reflect = [](const Sym& k, const std::vector<Value>& states) {
    const Value a = states[0];
    const Value zero = number_like(a, 0);
    const Value column = line(a, 1, k);
    const Value alpha = element(a, k);
    const Value below = reduce(Op::max, around(0, k, zero, zero, abs(column)), {0}, KeepDims::yes);
    const Value scale = maximum(below, abs(alpha));  // keeps the squares in range
    const Value scaled = around(0, k, zero, column, column) / scale;
    const Value norm = scale * sqrt(reduce(Op::add, scaled * scaled, {0}, KeepDims::yes));
    const Value is_done = equal(below, 0);
    const Value beta = where(is_done, alpha, where(less(1 / alpha, 0), norm, -norm));
    const Value tau = stored_row_major(where(is_done, zero, (beta - alpha) / beta));
    const Value v =
        stored_row_major(around(0, k, column, beta, where(is_done, zero, column / (alpha - beta))));
    return std::vector{around(1, k, a, v, reflection_of(a, k, v, tau)),
                       around(0, k, states[1], tau, states[1])};
  };
  const Value zeros = full(*x.graph, {count, 1, start.size(2)}, literal(x.dtype(), 0.0));
  const std::vector<Value> ends = after_steps(count, {start, zeros}, reflect);
  return {batch.unpacked(ends[0]), squeeze(batch.unpacked(ends[1]), {-1})};
}

Value reflected(const QrFactors& qr, Value b, bool is_transposed) {
  const Batch batch({qr.both, b});
  const Value vectors = batch.packed(qr.both);
  const Value tau = batch.packed(as_column(qr.tau));
  return batch.unpacked(after_steps(tau.size(0), batch.packed(b), [&](const Sym& step, Value x) {
    const Sym k = is_transposed ? step : tau.size(0) - 1 - step;
    return reflection_of(x, k, line(vectors, 1, k), line(tau, 0, k));
  }));
}

/// Each matrix is halved until its norm is at most 1/4, where a short Taylor series is exact enough. The
/// result is squared as often.
Value exponential(Value x, const ReadSize& read) {
  const int degree = x.dtype() == DType::float64 ? 12 : 7;
  constexpr int64_t most_halvings = 1100;
  const Batch batch({x});
  const Value a = cast(batch.packed(x), DType::float64);
  const auto times = [](Value left, Value right) {
    return reduce(Op::add, unsqueeze(left, {2}) * unsqueeze(right, {0}), {1}, KeepDims::no);
  };
  const Value norm = reduce(Op::max, reduce(Op::add, abs(a), {0}, KeepDims::yes), {1}, KeepDims::yes);
  const Value needed = round(function("log2", {norm}) + 2, Rounding::up);
  const Value halvings = where(less(-needed, 0) & less(needed, most_halvings), needed, 0);
  const Value small = a * function("exp2", {-halvings});
  const Value one = cast(equal(positions_along(a, 0), positions_along(a, 1)), DType::float64);
  Value sum = one;
  for (int k = degree; k > 0; --k) sum = stored_row_major(one + times(small, sum) * (1.0 / k));
  const Value counts = cast(halvings, DType::int64);
  const Sym count = read(relu(reduce(Op::max, counts, all_axes(counts), KeepDims::no)), most_halvings);
  const Value result = after_steps(count, sum, [&](const Sym& step, Value y) {
    return where(less(whole(y, step), counts), times(y, y), y);
  });
  return batch.unpacked(cast(result, x.dtype()));
}

}  // namespace strop::ops
