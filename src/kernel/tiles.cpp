#include "kernel/tiles.h"

namespace strop {
namespace {

Shape block_grid(const DepthSplit& split) {
  Shape grid(split.extents.begin(), split.extents.begin() + split.axis);
  grid.push_back(ceil_div(split.extents[split.axis], split.size));
  return grid;
}

}  // namespace

int most_tile_rows(int vectors, const Target& target, int temporaries) {
  const int spare = 1 + std::max(temporaries, target.has_fma ? 0 : 1);  // without FMA the product needs one
  return (target.registers - vectors - spare) / vectors;
}

RowCover cover_rows(const Sym& rows, int tile_rows) {
  if (!rows.is_constant()) {
    const int half = (tile_rows + 1) / 2;
    return {.whole = rows / tile_rows,
            .short_rows = half,
            .short_count = ceil_div(rows % tile_rows, half),
            .exact = false};
  }
  const int64_t count = rows.constant();
  const int64_t tiles = ceil_div(count, tile_rows);
  const int64_t missing = tiles * tile_rows - count;
  // The missing rows are spread over as many tiles as divide them evenly.
  int64_t shortened = std::min(missing, tiles);
  while (shortened > 0 && missing % shortened != 0) --shortened;
  const auto short_rows = static_cast<int>(tile_rows - (shortened > 0 ? missing / shortened : 0));
  return {.whole = tiles - shortened, .short_rows = short_rows, .short_count = shortened};
}

RowCover cover_rows_exactly(const Sym& rows, int tile_rows) {
  return rows.is_constant() ? cover_rows(rows, tile_rows) : RowCover{rows / tile_rows, 1, rows % tile_rows};
}

DepthSplit split_depth(const std::vector<Var>& depth, int steps) {
  DepthSplit split{.extents = extents_of(depth), .size = 0};
  int64_t inner = 1;
  for (int axis = length(depth) - 1; axis >= 0 && steps > 0; --axis) {
    const int64_t extent = hint_of(split.extents[axis]);
    if (inner * extent > steps) {
      split.axis = axis;
      split.size = ceil_div(extent, ceil_div(extent, steps / inner));
      split.count = max(product(block_grid(split)), 1);
      break;
    }
    inner *= std::max<int64_t>(extent, 1);
  }
  return split;
}

Shape largest_block(const DepthSplit& split) {
  Shape extents = split.extents;
  if (split.count == 1) return extents;
  std::fill_n(extents.begin(), split.axis, 1);
  extents[split.axis] = split.size;
  return extents;
}

DepthBlock block_of(const DepthSplit& split, const Sym& number) {
  DepthBlock block{std::vector<Sym>(split.extents.size()), split.extents};
  if (split.count == 1) return block;
  std::ranges::copy(unflatten(number, block_grid(split)), block.starts.begin());
  for (int axis = 0; axis < split.axis; ++axis)
    block.extents[axis] = min(block.extents[axis], 1);  // an empty sum has one empty block
  Sym& start = block.starts[split.axis];
  start = start * split.size;
  block.extents[split.axis] = min(split.size, split.extents[split.axis] - start);
  return block;
}

}  // namespace strop
