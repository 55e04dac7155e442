#pragma once

#include "kernel/regions.h"
#include "schedule/space.h"

// What it gains to compute groups tile by tile: the traffic and the barriers between them, against the halos
// that are computed twice, uneven work, and weights that every tile reads again.

namespace strop {

/// The numbers of one group that this depends on.
struct PartCost {
  PartCost(const Group& group, const Workload& work, const Schedule& schedule, const Target& target);

  double cycles = 0;      ///< of its arithmetic, on one thread
  double converting = 0;  ///< those of them that turn its data into int16, as each slab does again
  double weight_bytes = 0;
  double result_bytes = 0;
  int column = -1;    ///< the axis of a contraction's columns
  int tile_side = 1;  ///< of Winograd's tiles
};

/// The cycles of the slowest thread, with each group as a kernel of its own.
double cycles_apart(std::span<const PartCost> parts, const Target& target);

/// The same for a pipeline.
double cycles_in_tiles(std::span<const PartCost> parts, std::span<const AccessPattern> patterns,
                       const std::vector<bool>& is_stored, const Tiles& tiles, const Setting& setting);

/// The schedule of a group for its region on one core. It keeps the algorithm of the group's `own`, and the
/// width of its microkernel unless the region has fewer columns.
Schedule nested_schedule(const Group& whole, const Group& region, const Schedule& own, Setting setting);

}  // namespace strop
