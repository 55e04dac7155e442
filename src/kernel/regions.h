#pragma once

#include <map>

#include "kernel/group.h"

// Bounds inference, as in Halide: from one tile of a consumer, the region of each producer that it needs.

namespace strop {

/// `extent` values of an axis, from `start` on.
struct Span {
  Sym start;
  Sym extent;
  bool is_cut = false;     ///< it is less than the whole axis
  bool partitions = true;  ///< the spans of all tiles cover the axis without overlap
};
using Box = std::vector<Span>;

/// An index of a load, as Σ strides[i] × axis i + something from `low` to `high`.
struct LinearIndex {
  std::vector<int64_t> strides;  ///< 0 for an axis that it does not use
  int64_t low = 0;
  int64_t high = 0;
  bool is_linear = true;  ///< otherwise only which strides are 0 means anything
};

/// How a group reads and writes, along the axes that a tile may cut: all of a lone stage's, and all but the
/// last of a group of rows.
struct AccessPattern {
  explicit AccessPattern(const Group& group);

  const Group* group;
  Shape extents;                                  ///< of those axes
  std::vector<int> order;                         ///< the long ones, outermost in the result first
  std::vector<int> written;                       ///< for each dimension of the result, its axis or -1
  std::map<int, std::vector<LinearIndex>> reads;  ///< by node
};

/// Whether a group can be computed for a region, inside another kernel.
bool can_be_nested(const Group& group);

/// What one group of a pipeline computes for one tile.
struct Region {
  Box axes;
  Box result;
};

/// A pipeline's grid of tiles, and what each of its groups computes for one of them.
struct Tiles {
  std::vector<Var> axes;
  std::vector<Region> regions;
  /// Where the band does not divide its axis, the last tile is moved back. This holds where it is the first
  /// to reach an element.
  std::optional<Sym> is_new{};
};

/// Which tile to describe. The first has the same extents as any, and takes less time to work out.
enum class Which : uint8_t { first, any };

/// Nothing unless each group but the last feeds one later group or is a sibling of the last, and each region
/// has fixed extents. A result that `is_stored` for other readers must also be covered exactly once.
std::optional<Tiles> infer_regions(std::span<const AccessPattern> parts, const std::vector<bool>& is_stored,
                                   const TileFusion& fusion, Which which);

}  // namespace strop
