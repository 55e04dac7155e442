#pragma once

#include <functional>

#include "ir/graph.h"

namespace strop {

/// Builds a graph node by node. `replace` gets each old node's number, and a copy whose loads already name
/// new nodes. It adds what it likes, and returns the new node that stands for the old one.
Graph rewrite(const Graph& graph, const std::function<int(Graph& result, int id, Node node)>& replace);

/// Whether `x` loads a node of the reader's shape, at the reader's own index.
bool is_identity(const Graph& graph, const Scalar& x, const Node& reader);

/// Whether evaluating `body` can make a call fail, by an index or a divisor.
bool may_fault(const Scalar& body);

}  // namespace strop
