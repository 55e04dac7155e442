#pragma once

#include <set>

#include "provider/onnxruntime.h"

// Which of a graph's nodes the provider claims, and in which parts.

namespace strop::provider {

/// Nodes that can run as one: no path between two of them leaves the part.
struct Part {
  std::vector<Ort::ConstNode> nodes;  ///< in the order in which they can run
  std::vector<Ort::ConstValueInfo> inputs;
  std::vector<Ort::ConstValueInfo> constants;
  std::vector<Ort::ConstValueInfo> outputs;
};

/// The largest parts whose operators and types strop has, without the nodes whose ids are `refused`.
std::vector<Part> parts_of(Ort::ConstGraph graph, std::set<size_t> refused);

}  // namespace strop::provider
