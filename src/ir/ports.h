#pragma once

#include "ir/graph.h"
#include "runtime/signature.h"

// A graph's inputs, outputs and sizes as the runtime knows them.

namespace strop {

Port port_of(const Graph& graph, const std::string& name, const Node& node, const std::vector<int>& order);
std::vector<SizeRange> size_ranges(const Graph& graph);

}  // namespace strop
