#pragma once

#include <functional>
#include <string_view>

#include "base/error.h"
#include "ir/graph.h"

// The operator library is plain functions from values to values. This file has what they are written with.

namespace strop::ops {

using Index = std::vector<Sym>;

/// A node of a graph that is being built.
struct Value {
  Graph* graph = nullptr;
  int id = 0;

  const Node& node() const { return graph->nodes[id]; }
  const Shape& shape() const { return node().shape; }
  DType dtype() const { return node().dtype; }
  int rank() const { return node().rank(); }
  const Sym& size(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Scalar operator()(Index index) const { return load(id, dtype(), std::move(index)); }
};

/// The results of an operator, which is usually one value.
struct Values : std::vector<Value> {
  Values(Value one) : std::vector<Value>{one} {}
  Values(std::vector<Value> several) : std::vector<Value>(std::move(several)) {}
};

/// A node of `shape`, whose element at each index is `body` of it. `body` is called once, with variables.
Value map(Graph& graph, const Shape& shape, const std::function<Scalar(const Index&)>& body);

using ReduceBody = std::function<Scalar(const Index& result, const Index& reduced)>;
/// For each index of `shape`, `body` combined over all indices of `reduced`.
Value reduce(Graph& graph, Op combine, const Shape& shape, const Shape& reduced, const ReduceBody& body);
/// The same for a sum, whose `body` is the product of an A and a B operand.
Value contract(Graph& graph, const Shape& shape, const Shape& reduced, const ReduceBody& body);

/// `values` are row-major. If all are equal, it is a map of one literal.
Value constant(Graph& graph, DType dtype, const Shape& shape, std::vector<Number> values);
Value full(Graph& graph, const Shape& shape, const Scalar& value);
/// A number with the type of `like`.
Value number_like(Value like, double value);

/// An int64 with no axes, in the graph of `like`.
Value whole(Value like, const Sym& value);

/// An axis counted from the front, given one that may count from the back.
int resolve_axis(std::string_view op, int64_t axis, int rank);

/// The simpler of two sizes that must be equal. If that cannot be proved, each call checks it.
Sym unify(Graph& graph, const Sym& a, const Sym& b, const std::string& complaint);

void require_float(std::string_view op, Value x);

}  // namespace strop::ops
