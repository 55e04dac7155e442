#include "ops/indexing.h"

#include "ops/pointwise.h"
#include "ops/rounding.h"

namespace strop::ops {
namespace {

/// A position that is out of range is replaced by 0, which must exist unless nothing is looked up.
void expect_elements(Value x, int axis, const Shape& looked_up) {
  x.graph->expect(max(x.size(axis) - 1, -product(looked_up)), "an empty axis cannot be indexed");
}

}  // namespace

Scalar look_up(Value x, Index index, const std::vector<int>& axes, const std::vector<Scalar>& positions,
               Negative negative) {
  ScalarNode access{.op = Op::load, .dtype = x.dtype(), .tensor = x.id};
  for (int n = 0; n < length(positions); ++n) {
    require(is_integer(positions[n]->dtype), "indices must be integers, not {}",
            name_of(positions[n]->dtype));
    const Sym& size = x.size(axes[n]);
    Scalar position = strop::cast(positions[n], DType::int64);
    if (negative == Negative::counts_from_end) {
      position = apply(Op::select,
                       {apply(Op::less, {position, index_value(0)}), position + index_value(size), position});
    }
    access.operands.push_back(position);
    access.limits.push_back(size);
    index[axes[n]] = lookup_var(n, size);
  }
  access.indices = std::move(index);
  return Scalar(std::move(access));
}

Selection indexed(Value x, const std::vector<std::optional<Value>>& indices, Negative negative) {
  require(length(indices) <= x.rank(), "take: too many indices for {} axes", x.rank());
  std::vector<int> axes;
  std::vector<Value> given;
  Shape picked;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::optional<Value> index = axis < length(indices) ? indices[axis] : std::nullopt;
    if (index) {
      axes.push_back(axis);
      picked = broadcast_shapes(*x.graph, "take", picked, given.emplace_back(*index).shape());
    } else {
      shape.push_back(x.size(axis));
    }
  }
  const int place = !axes.empty() && axes.back() - axes.front() < length(axes) ? axes.front() : 0;
  shape.insert(shape.begin() + place, picked.begin(), picked.end());
  for (const int axis : axes) expect_elements(x, axis, shape);
  return {x, shape, [=](Index i) {
            const auto begin = i.begin() + place;
            const Index choice(begin, begin + length(picked));
            i.erase(begin, begin + length(picked));
            std::vector<Scalar> positions;
            for (const Value index : given)
              positions.push_back(index(broadcast_index(index.shape(), choice)));
            for (const int axis : axes) i.insert(i.begin() + axis, 0);
            return look_up(x, i, axes, positions, negative);
          }};
}

Selection indexed(Value x, int64_t axis, const std::vector<Value>& indices, Negative negative) {
  std::vector<std::optional<Value>> all(resolve_axis("take", axis, x.rank()));
  all.insert(all.end(), indices.begin(), indices.end());
  return indexed(x, all, negative);
}

Selection indexed_along(Value x, int64_t axis, Value indices, Negative negative) {
  const int along = resolve_axis("gather", axis, x.rank());
  const std::string complaint = fmt::format("gather: indices of shape {} do not fit {}",
                                            x.graph->describe(indices.shape()), x.graph->describe(x.shape()));
  require(indices.rank() == x.rank(), "{}", complaint);
  for (int i = 0; i < x.rank(); ++i) {
    if (i != along) x.graph->expect(x.size(i) - indices.size(i), complaint);
  }
  expect_elements(x, along, indices.shape());
  return {x, indices.shape(), [=](const Index& i) { return look_up(x, i, {along}, {indices(i)}, negative); }};
}

Value gather(const Selection& selection) {
  return map(*selection.source.graph, selection.shape, selection.element);
}

Value scatter(const Selection& selection, Op combine, Value values) {
  const Value base = selection.source;
  Graph& graph = *base.graph;
  require(values.dtype() == base.dtype() && values.rank() <= length(selection.shape) &&
              broadcast_shapes(graph, "scatter", selection.shape, values.shape()).size() ==
                  selection.shape.size(),
          "scatter: the values do not suit the places");
  const Index r = as_indices(variables(VarKind::reduce, selection.shape));
  ScalarNode update = *selection.element(r);
  update.op = Op::update;
  update.tensor = 0;
  update.operands.push_back(base(as_indices(axes_of(base.node()))));
  update.operands.push_back(values(broadcast_index(values.shape(), r)));
  if (base.dtype() == DType::boolean && (combine == Op::add || combine == Op::mul))
    combine = combine == Op::add ? Op::max : Op::min;
  return {&graph, graph.add({.kind = NodeKind::scatter,
                             .shape = base.shape(),
                             .reduced = selection.shape,
                             .combine = combine,
                             .body = Scalar(std::move(update))})};
}

Value scatter_mean(const Selection& selection, Value values) {
  const Value base = selection.source;
  const auto summed = [&](Value start, Value terms) {
    const auto element = [&](const Index& i) {
      ScalarNode access = *selection.element(i);
      access.tensor = start.id;
      access.dtype = start.dtype();
      return Scalar(std::move(access));
    };
    return scatter({start, selection.shape, element}, Op::add, terms);
  };
  const DType wide = is_float(base.dtype()) ? DType::float64 : DType::int64;
  const Value total = summed(cast(base, wide), cast(values, wide));
  const Value count = summed(full(*base.graph, base.shape(), literal(wide, 1.0)), number_like(total, 1));
  return cast(is_float(wide) ? total / count : quotient(total, count, Rounding::down), base.dtype());
}

Value positions_along(Value x, int64_t axis) {
  const int along = resolve_axis("position", axis, x.rank());
  return map(*x.graph, x.shape(), [&](const Index& i) { return index_value(i[along]); });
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
