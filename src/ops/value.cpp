#include "ops/value.h"

namespace strop::ops {
namespace {

Value add_reduction(Graph& graph, Node node, const ReduceBody& body) {
  node.body = body(as_indices(axes_of(node)), as_indices(reduce_axes_of(node)));
  return {&graph, graph.add(std::move(node))};
}

}  // namespace

Value map(Graph& graph, const Shape& shape, const std::function<Scalar(const Index&)>& body) {
  return {&graph, graph.add({.shape = shape, .body = body(as_indices(variables(VarKind::axis, shape)))})};
}

Value reduce(Graph& graph, Op combine, const Shape& shape, const Shape& reduced, const ReduceBody& body) {
  return add_reduction(
      graph, {.kind = NodeKind::reduce, .shape = shape, .reduced = reduced, .combine = combine}, body);
}

Value contract(Graph& graph, const Shape& shape, const Shape& reduced, const ReduceBody& body) {
  return add_reduction(graph, {.kind = NodeKind::contract, .shape = shape, .reduced = reduced}, body);
}

Value constant(Graph& graph, DType dtype, const Shape& shape, std::vector<Number> values) {
  for (Number& value : values) value = literal(dtype, value)->value;  // rounded as the type stores it
  const Scalar first = literal(dtype, values.empty() ? Number() : values.front());
  if (std::ranges::all_of(values, [&](Number value) { return literal(dtype, value) == first; })) {
    return full(graph, shape, first);
  }
  return {
      &graph,
      graph.add({.kind = NodeKind::constant, .dtype = dtype, .shape = shape, .values = std::move(values)})};
}

Value full(Graph& graph, const Shape& shape, const Scalar& value) {
  for (const Sym& size : shape)
    graph.expect(size, fmt::format("shape {} has a negative size", graph.describe(shape)));
  return map(graph, shape, [&](const Index&) { return value; });
}

Value number_like(Value like, double value) { return full(*like.graph, {}, literal(like.dtype(), value)); }

Value whole(Value like, const Sym& value) { return full(*like.graph, {}, index_value(value)); }

int resolve_axis(std::string_view op, int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "{}: axis {} is out of range for {} axes", op, axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Sym unify(Graph& graph, const Sym& a, const Sym& b, const std::string& complaint) {
  if (a == b) return a;
  graph.expect(a - b, complaint);
  graph.expect(b - a, complaint);
  const auto complexity = [](const Sym& e) { return std::pair(!e.is_constant(), to_string(e).size()); };
  return complexity(b) < complexity(a) ? b : a;
}

void require_float(std::string_view op, Value x) {
  require<Unsupported>(is_float(x.dtype()), "{} is not implemented for {}", op, name_of(x.dtype()));
}

}  // namespace strop::ops
