#pragma once

#include "driver/compile_flow.h"

namespace strop {

/// One fused group of a compiled model, for people to read.
struct GroupSummary {
  std::string origin;
  std::string kind;
  std::string result;  ///< its type and shape
  std::string schedule;
  double operations = 0;
  bool tuned = false;
  bool prepares = false;
  std::vector<std::string> layers;
  std::map<std::string, double> multiply_adds;  ///< by what `precision_of` gives
};

/// By group.
std::vector<GroupSummary> summarise(const Compiled& compiled);

/// One line of a flow's outline.
struct FlowSummary {
  int depth = 0;  ///< of blocks within blocks
  std::string origin;
  std::string summary;
  bool is_dynamic = false;  ///< otherwise it is a run of kernels from a fixed plan
};

/// What a call does, in order.
std::vector<FlowSummary> outline(const CompiledFlow& compiled);

/// The model at one level of the pipeline: "graph", "kernels", "llvm" or "asm". A GPU has "cuda" or "opencl"
/// in place of "llvm". Throws an Error that lists the target's levels.
std::string source_of(const Compiled& compiled, const std::string& level);

/// One group at a level below the graph.
std::string source_of(const Compiled& compiled, int group, const std::string& level);

}  // namespace strop
