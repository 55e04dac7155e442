#include "ir/ports.h"

#include "sym/formula_of.h"

namespace strop {

Port port_of(const Graph& graph, const std::string& name, const Node& node, const std::vector<int>& order) {
  Port port{name, node.dtype, {}, order, graph.describe(node.shape)};
  for (const Sym& size : node.shape) port.shape.push_back(formula_of(size));
  return port;
}

std::vector<SizeRange> size_ranges(const Graph& graph) {
  std::vector<SizeRange> ranges;
  ranges.reserve(graph.sizes.size());
  for (const auto& [variable, name] : graph.sizes)
    ranges.push_back({name, variable.min, variable.extent.constant() - 1});
  return ranges;
}

}  // namespace strop
