#include "ops/linear.h"

#include "ops/pointwise.h"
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

}  // namespace strop::ops
