#include "import/control/grouped_matmul.h"

#include "import/control/loop.h"
#include "ops/ops.h"

namespace strop::control {

Value grouped_matmul(FlowBuilder& flow, Value x, Value ends,
                     const std::function<Value(const Sym& group)>& matrix_of) {
  using namespace ops;
  Graph& graph = flow.graph;
  const Sym rows = x.size(0);
  const Value bounds =
      pad(clamp(cast(ends, DType::int64), whole(x, 0), whole(x, rows)), {1}, {0}, index_value(0));
  Sym columns;
  Loop loop = counted_loop(graph, ends.size(0), {}, [&](const Sym& group, const Items&) {
    const Value start = select(bounds, 0, group);
    const Shape read = flow.read_sizes({start, relu(select(bounds, 0, group + 1) - start)});
    graph.expect(rows - read[0] - read[1], "a group reaches beyond the rows");
    const Value own =
        map(graph, {read[1], x.size(1)}, [&](const Index& i) { return x({read[0] + i[0], i[1]}); });
    const Value matrix = matrix_of(group);
    columns = matrix.size(1);
    return Items(cast(matmul(widen(own), widen(matrix)), x.dtype()));
  });
  loop.stacks = false;
  const Value products = joined(flow, std::get<Sequence>(repeat(flow, loop).at(0)), 0, false);
  return map(graph, {rows, columns}, [&](const Index& i) {
    return when({products.size(0) - 1 - i[0]}, products(i), literal(x.dtype(), 0.0));
  });
}

}  // namespace strop::control
