#pragma once

#include "kernel/builder.h"
#include "kernel/regions.h"

// A pipeline is one kernel that takes each tile through several groups, whose intermediate results stay in
// scratch. Each group is built by its own algorithm, for its region, and its kernels become serial loops.

namespace strop {

/// The group for these, in order. `is_stored` says which of their results others read too.
Group pipeline_of(std::vector<PipelinePart> parts, const std::vector<bool>& is_stored);

/// The axes of a pipeline's tiles, and in terms of those its groups, each for its own region.
struct TiledGroups {
  std::vector<Var> axes;
  std::vector<Group> groups;
};
std::optional<TiledGroups> tiled_groups(const Group& pipeline, const TileFusion& fusion);

void build_pipeline(KernelBuilder& builder);

}  // namespace strop
