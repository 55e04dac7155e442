#include "kernel/block_tile.h"
#include "schedule/gpu.h"

namespace strop {
namespace {

constexpr int fewest_tiled_rows = 3;
constexpr int most_registers = 255;
constexpr int registers_of_a_block = 1 << 16;
constexpr int most_tile_side = 8;
/// That a thread of a Reduce may need.
constexpr int partial_result_bytes = 16;

Gpu gpu_of(const Setting& setting) { return setting.target.gpu.value_or(Gpu()); }

bool may_use_tensor_cores(const Workload& work, const Setting& setting) {
  return work.has_half_factors && gpu_of(setting).has_tensor_cores();
}

bool threads_fit(int threads, const Gpu& gpu) {
  return threads >= 1 && threads <= gpu.block_threads &&
         int64_t{threads} * partial_result_bytes <= gpu.shared_bytes;
}

bool tile_fits(const Schedule& s, const Workload& work, const Setting& setting) {
  const Gpu gpu = gpu_of(setting);
  const auto is_within = [](int value, int most) { return value >= 1 && value <= most; };
  if (!is_within(s.tile_rows, most_tile_side) || !is_within(s.tile_vectors, most_tile_side) ||
      !is_within(s.panel_block, gpu.block_threads) ||
      !is_within(s.row_block, most_tile_side * gpu.block_threads) ||
      !is_within(s.depth_block, gpu.block_threads) || s.row_block % s.tile_rows != 0 ||
      s.depth_block % gpu_lanes != 0) {
    return false;
  }
  if (s.tensor_cores != 0 && (!may_use_tensor_cores(work, setting) || s.tile_rows % 2 != 0 ||
                              s.row_block / s.tile_rows % warp_down != 0 ||
                              s.panel_block % warp_across != 0 || s.depth_block % tensor_side != 0)) {
    return false;
  }
  // A group of rows may have a stage whose factors are not halves.
  const BlockTile tile(block_tiling(s, work.kind != Workload::Kind::rows));
  const int registers = registers_of(s);
  return threads_fit(tile.threads, gpu) &&
         std::max(tile.shared_bytes(), BlockTile(block_tiling(s, true)).shared_bytes()) <= gpu.shared_bytes &&
         registers <= most_registers && registers * tile.threads <= registers_of_a_block;
}

/// Without all but the first of the values that reach `limit`.
Values up_to(int64_t limit, Values values) {
  const auto enough = values.lower_bound(limit);
  if (enough != values.end()) values.erase(std::next(enough), values.end());
  return values;
}

/// Each knob keeps the values that fit with the later ones at their least. Its own least always does.
struct Tiled {
  Values fitting(Schedule s, int Schedule::* field, Values values) const {
    const int64_t least = *values.begin();
    std::erase_if(values, [&](int64_t value) {
      Schedule tried = s;
      tried.*field = static_cast<int>(value);
      if (field == &Schedule::panel_block) tried.row_block = tried.tile_rows * warp_down;
      if (field == &Schedule::panel_block || field == &Schedule::row_block)
        tried.depth_block = least_depth(s);
      if (field != &Schedule::prefetch_weights) tried.prefetch_weights = 0;
      return value != least && !tile_fits(tried, work, setting);
    });
    return values;
  }

  static int least_depth(const Schedule& s) { return s.tensor_cores != 0 ? tensor_side : 8; }

  Values tensor_cores(const Schedule& /*unused*/) const {
    return may_use_tensor_cores(work, setting) ? among(breadth, {1}, {0}) : Values{0};
  }
  Values tile_vectors(const Schedule& /*unused*/) const { return {1, 2}; }
  Values tile_rows(const Schedule& s) const {
    return s.tensor_cores != 0 ? Values{2, 4, 8} : among(breadth, {2, 4, 8}, {1});
  }

  Values threads_across(const Schedule& s) const {
    return fitting(
        s, &Schedule::panel_block,
        up_to(ceil_div(work.columns, int64_t{s.tile_vectors} * gpu_lanes), among(breadth, {4, 8, 16}, {32})));
  }

  Values row_blocks(const Schedule& s) const {
    Values rows;
    for (const int64_t threads : among(breadth, {8, 16, 32}, {64})) rows.insert(threads * s.tile_rows);
    return fitting(s, &Schedule::row_block, work.fixed_rows ? up_to(work.rows, rows) : rows);
  }

  Values depth_blocks(const Schedule& s) const {
    const int64_t least = least_depth(s);
    return fitting(s, &Schedule::depth_block, {least, 2 * least, 4 * least});
  }

  Values buffers(const Schedule& s) const { return fitting(s, &Schedule::prefetch_weights, {0, 1}); }

  Values depth_parts(const Schedule& s) const {
    constexpr int fewest_blocks = 2;
    Values parts = among(breadth, {0, 2, 4, 8, 16, 64, 256}, {3, 6, 32, 128});
    parts.erase(parts.upper_bound(work.depth / s.depth_block / fewest_blocks), parts.end());
    return parts;
  }

  Workload work;
  Setting setting;
  Breadth breadth;
};

Knob steps_of_all_rows() {
  return {&Schedule::row_step, [](const Schedule& s) { return Values{s.row_block}; }};
}

std::vector<Knob> tiled_knobs(const Tiled& tiled) {
  const auto by = [&](Values (Tiled::*values)(const Schedule&) const) {
    return std::bind_front(values, tiled);
  };
  return {{&Schedule::tensor_cores, by(&Tiled::tensor_cores)},
          {&Schedule::tile_vectors, by(&Tiled::tile_vectors)},
          {&Schedule::tile_rows, by(&Tiled::tile_rows)},
          {&Schedule::panel_block, by(&Tiled::threads_across)},
          {&Schedule::row_block, by(&Tiled::row_blocks)},
          {&Schedule::depth_block, by(&Tiled::depth_blocks)},
          {&Schedule::prefetch_weights, by(&Tiled::buffers)},
          tiled.work.kind == Workload::Kind::rows ? steps_of_all_rows()
                                                  : Knob{&Schedule::depth_parts, by(&Tiled::depth_parts)}};
}

}  // namespace

bool has_block_tiles(const Workload& work, const Setting& setting) {
  return work.has_contraction && setting.opt_level >= 2 &&
         (work.rows >= fewest_tiled_rows || !work.fixed_rows);
}

int registers_of(const Schedule& schedule) {
  constexpr int for_addresses = 40;
  constexpr int of_a_staged_vector = 2 * gpu_lanes;  // with its own address and conditions
  const BlockTile tile(block_tiling(schedule, true));
  const int columns = schedule.tile_vectors * gpu_lanes;
  const auto staged =
      static_cast<int>(ceil_div(int64_t{tile.rows + tile.columns} * tile.depth / gpu_lanes, tile.threads));
  return schedule.tile_rows * columns + 2 * (schedule.tile_rows + columns) + staged * of_a_staged_vector +
         for_addresses;
}

std::vector<Knob> gpu_knobs(const Workload& work, const Setting& setting, Breadth breadth) {
  if (has_block_tiles(work, setting)) return tiled_knobs({work, setting, breadth});
  Values threads = among(breadth, {warp_threads, 128, 256}, {64, 512});
  std::erase_if(threads, [&](int64_t count) {
    return count > warp_threads && !threads_fit(static_cast<int>(count), gpu_of(setting));
  });
  const Knob block{&Schedule::block_threads, always(threads)};
  if (work.kind == Workload::Kind::rows)
    return {
        block, {&Schedule::row_block, always(among(breadth, {1, 4, 16}, {2, 8, 64}))}, steps_of_all_rows()};
  const auto elements = [=](const Schedule& s) {
    Values counts;
    for (const int64_t each : among(breadth, {4, 8, 16, 64}, {1, 32, 256}))
      counts.insert(each * s.block_threads);
    return counts;
  };
  return {block, {&Schedule::row_block, elements}};
}

bool fits_gpu(const Schedule& schedule, const Workload& work, const Setting& setting) {
  if (schedule.algorithm != plain_algorithm(work, setting) || schedule.row_block == 0 ||
      layouts_of(schedule) != LayoutPair() ||
      (schedule.algorithm == Algorithm::rows && schedule.row_step == 0)) {
    return false;
  }
  if (has_block_tiles(work, setting))
    return schedule.block_threads == 0 && tile_fits(schedule, work, setting);
  return schedule.tile_rows == 0 && threads_fit(schedule.block_threads, gpu_of(setting));
}

}  // namespace strop
