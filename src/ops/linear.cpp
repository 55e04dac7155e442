#include "ops/linear.h"

#include "ops/indexing.h"
#include "ops/ordering.h"
#include "ops/pointwise.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

Shape batch_of(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

}  // namespace

Value matmul(Value a, Value b) {
  Graph& graph = *a.graph;
  if (widened(a.dtype()) != a.dtype()) return cast(matmul(widen(a), widen(b)), a.dtype());
  const std::string complaint = fmt::format("matmul: shapes {} and {} do not match",
                                            graph.describe(a.shape()), graph.describe(b.shape()));
  require(a.rank() > 0 && b.rank() > 0, "{}", complaint);
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {-2});

  const Sym depth = unify(graph, a.size(-1), b.size(-2), complaint);
  Shape shape = broadcast_shapes(graph, "matmul", batch_of(a), batch_of(b));
  shape.insert(shape.end(), {a.size(-2), b.size(-1)});
  return contract(graph, shape, {depth}, [&](const Index& i, const Index& r) {
    const auto element = [&](Value x, const Sym& row, const Sym& column) {
      Index index = broadcast_index(batch_of(x), {i.begin(), i.end() - 2});
      index.insert(index.end(), {row, column});
      return x(index);
    };
    return element(a, i[i.size() - 2], r[0]) * element(b, r[0], i.back());
  });
}

Value linear(Value x, Value weight, std::optional<Value> bias) {
  const Value result = matmul(x, transpose(weight, 0, -1));
  return bias ? result + *bias : result;
}

Value gemm(Value a, Value b, std::optional<Value> c, double alpha, double beta) {
  if (alpha == 0) {
    const Shape shape = matmul(a, b).shape();
    return expand(c && beta != 0 ? *c * beta : number_like(a, 0), shape);
  }
  const Value result = alpha == 1 ? matmul(a, b) : matmul(a, b) * alpha;
  return c && beta != 0 ? result + *c * beta : result;
}

/// Gaussian elimination, with each column's largest element as its pivot.
Value determinant(Value x) {
  const Sym n = unify(*x.graph, x.size(-1), x.size(-2), "det: the matrices are not square");
  const Sym count = product(batch_of(x));
  const Value one = full(*x.graph, {1, count, 1, 1}, literal(x.dtype(), 1.0));
  const auto eliminate = [&](const Sym& step, const std::vector<Value>& states) -> std::vector<Value> {
    const Value k = whole(x, step);
    const Value row = unsqueeze(counting(x, n), {1});
    const auto column_of = [&](Value m) { return take(m, 3, {unsqueeze(k, {0})}, Negative::is_error); };
    const Value best =
        extreme_position(Op::max, where(less_equal(k, row), abs(column_of(states[0])), -1), 2, KeepDims::yes);
    const Value source = where(equal(row, k), best, where(equal(row, best), k, row));
    const Value swapped = take_along(states[0], 2, expand(source, states[0].shape()), Negative::is_error);
    const Value top = take(swapped, 2, {unsqueeze(k, {0})}, Negative::is_error);
    const Value pivot = column_of(top);
    const Value factors = where(less(k, row) & cast(pivot, DType::boolean), column_of(swapped) / pivot, 0);
    return {swapped - factors * top, states[1] * where(equal(best, k), pivot, -pivot)};
  };
  return reshape(select(loop(n, {reshape(x, {1, count, n, n}), one}, eliminate)[1], 0, n), batch_of(x));
}

}  // namespace strop::ops
