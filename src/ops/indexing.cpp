#include "ops/indexing.h"

#include "ops/pointwise.h"

namespace strop::ops {
namespace {

/// x at `index`, with the axes from `axis` on replaced by `positions`.
Scalar look_up(Value x, Index index, int axis, const std::vector<Scalar>& positions, Negative negative) {
  ScalarNode access{.op = Op::load, .dtype = x.dtype(), .tensor = x.id};
  for (int n = 0; n < length(positions); ++n) {
    require(is_integer(positions[n]->dtype), "indices must be integers, not {}",
            name_of(positions[n]->dtype));
    const Sym& size = x.size(axis + n);
    x.graph->expect(size - 1, "an empty axis cannot be indexed");
    Scalar position = strop::cast(positions[n], DType::int64);
    if (negative == Negative::counts_from_end) {
      position = apply(Op::select,
                       {apply(Op::less, {position, index_value(0)}), position + index_value(size), position});
    }
    access.operands.push_back(position);
    access.limits.push_back(size);
    index[axis + n] = lookup_var(n, size);
  }
  access.indices = std::move(index);
  return Scalar(std::move(access));
}

}  // namespace

Value take(Value x, int64_t axis, const std::vector<Value>& indices, Negative negative) {
  const int first = resolve_axis("take", axis, x.rank());
  require(first + length(indices) <= x.rank(), "take: too many indices for {} axes", x.rank());
  Shape picked;
  for (const Value index : indices) picked = broadcast_shapes(*x.graph, "take", picked, index.shape());
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + first + length(indices)), picked.begin(),
               picked.end());
  return map(*x.graph, shape, [&](Index i) {
    const auto begin = i.begin() + first;
    const Index choice(begin, begin + length(picked));
    std::vector<Scalar> positions;
    positions.reserve(indices.size());
    for (const Value index : indices) positions.push_back(index(broadcast_index(index.shape(), choice)));
    i.insert(i.erase(begin, begin + length(picked)), indices.size(), 0);
    return look_up(x, i, first, positions, negative);
  });
}

Value take_along(Value x, int64_t axis, Value indices, Negative negative) {
  const int along = resolve_axis("gather", axis, x.rank());
  const std::string complaint = fmt::format("gather: indices of shape {} do not fit {}",
                                            x.graph->describe(indices.shape()), x.graph->describe(x.shape()));
  require(indices.rank() == x.rank(), "{}", complaint);
  for (int i = 0; i < x.rank(); ++i) {
    if (i != along) x.graph->expect(x.size(i) - indices.size(i), complaint);
  }
  return map(*x.graph, indices.shape(),
             [&](const Index& i) { return look_up(x, i, along, {indices(i)}, negative); });
}

Value range(Graph& graph, const Sym& start, const Sym& stop, int64_t step) {
  require(step != 0 && step != INT64_MIN, "range: the step is {}", step);
  const Sym count = max(ceil_div(step > 0 ? stop - start : start - stop, std::abs(step)), 0);
  return map(graph, {count}, [&](const Index& i) { return index_value(start + i[0] * step); });
}

Value sizes_vector(Graph& graph, const Shape& sizes) {
  return map(graph, {length(sizes)}, [&](const Index& i) {
    Scalar element = index_value(0);
    for (int n = 0; n < length(sizes); ++n) element = when({i[0] - n}, index_value(sizes[n]), element);
    return element;
  });
}

}  // namespace strop::ops
