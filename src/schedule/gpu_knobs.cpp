#include "kernel/block_tile.h"
#include "schedule/gpu.h"

namespace strop {
namespace {

constexpr int fewest_tiled_rows = 3;
constexpr int most_registers = 255;
constexpr int registers_of_a_block = 1 << 16;
/// More would each have fewer registers than the most, and ptxas may need 60 beyond the estimate.
constexpr int most_likely_threads = 256;
constexpr int most_tile_side = 8;
constexpr int most_buffers = 8;
constexpr int most_staged_vectors = 16;
constexpr int short_sum = 64;
/// That a thread of a Reduce may need.
constexpr int partial_result_bytes = 16;

Gpu gpu_of(const Setting& setting) { return setting.target.gpu.value_or(Gpu()); }

/// The highest Schedule::tensor_cores that is of any use. Split products round differently.
int most_tensor_cores(const Workload& work, const Setting& setting) {
  const Gpu gpu = gpu_of(setting);
  const bool may_split = setting.opt_level >= 3 && gpu.has_fast_tf32();
  if (work.gpu_products == GpuProducts::plain || !gpu.has_tensor_cores()) return 0;
  if (work.gpu_products == GpuProducts::split) return may_split ? tensor_cores_for_floats : 0;
  return may_split && work.kind == Workload::Kind::rows ? tensor_cores_for_floats : tensor_cores_for_halves;
}

/// Of a thread, for each block of the depth.
int staged_vectors(const BlockTile& tile) {
  return static_cast<int>(ceil_div(int64_t{tile.rows + tile.columns} * tile.depth / gpu_lanes, tile.threads));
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
      s.prefetch_weights >= most_buffers || s.depth_groups > s.depth_block) {
    return false;
  }
  const int groups = std::max(s.depth_groups, 1);
  if (s.depth_block % gpu_lanes != 0 || s.depth_block % groups != 0) return false;
  if (s.tensor_cores != 0 &&
      (s.tensor_cores != most_tensor_cores(work, setting) || s.tile_rows % 2 != 0 ||
       s.row_block / s.tile_rows % warp_down != 0 || s.panel_block % warp_across != 0 ||
       s.depth_block / groups % tensor_side != 0)) {
    return false;
  }
  const auto fits_with = [&](GpuProducts products) {
    const Tiling tiling = block_tiling(s, products);
    const BlockTile tile(tiling);
    const int registers = registers_of(tiling);
    return threads_fit(tile.threads, gpu) && tile.shared_bytes() <= gpu.shared_bytes &&
           staged_vectors(tile) <= most_staged_vectors && registers <= most_registers &&
           registers * tile.threads <= registers_of_a_block;
  };
  // A group of rows may have a later stage whose factors are not halves.
  return fits_with(work.gpu_products) && (work.kind != Workload::Kind::rows || fits_with(GpuProducts::split));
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
      bool is_later = field == &Schedule::panel_block;
      if (is_later) tried.row_block = tried.tile_rows * warp_down;
      is_later = is_later || field == &Schedule::row_block;
      if (is_later) tried.depth_groups = 0;
      if (is_later || field == &Schedule::depth_groups) tried.depth_block = least_depth(tried);
      if (field != &Schedule::prefetch_weights) tried.prefetch_weights = 0;
      const bool is_unlikely =
          BlockTile(block_tiling(tried, work.gpu_products)).threads > most_likely_threads;
      return value != least &&
             (!tile_fits(tried, work, setting) || (is_unlikely && breadth == Breadth::likely));
    });
    return values;
  }

  static int least_share(const Schedule& s) { return s.tensor_cores != 0 ? tensor_side : 8; }
  static int least_depth(const Schedule& s) { return least_share(s) * std::max(s.depth_groups, 1); }
  /// Attention's depths are its heads' and its keys'.
  int64_t depth() const { return work.kind == Workload::Kind::rows ? work.columns : work.depth; }

  Values tensor_cores(const Schedule& /*unused*/) const {
    return among(breadth, {most_tensor_cores(work, setting)}, {0});
  }
  Values tile_vectors(const Schedule& /*unused*/) const { return {1, 2}; }
  Values tile_rows(const Schedule& s) const {
    return s.tensor_cores != 0 ? Values{2, 4, 8} : among(breadth, {2, 4, 8}, {1});
  }

  /// With powers of two, a thread's staged vectors lie at fixed distances and share their addresses.
  Values threads_across(const Schedule& s) const {
    return fitting(s, &Schedule::panel_block,
                   up_to(ceil_div(work.columns, int64_t{s.tile_vectors} * gpu_lanes),
                         among(breadth, {4, 8, 16}, {12, 32})));
  }

  Values row_blocks(const Schedule& s) const {
    Values rows;
    for (const int64_t threads : among(breadth, {8, 16, 32}, {24, 64})) rows.insert(threads * s.tile_rows);
    return fitting(s, &Schedule::row_block, work.fixed_rows ? up_to(work.rows, rows) : rows);
  }

  Values depth_groups(const Schedule& s) const {
    Values groups = among(breadth, {0, 2, 4, 8}, {3, 6, 16});
    groups.erase(groups.upper_bound(ceil_div(depth(), least_share(s))), groups.end());
    return fitting(s, &Schedule::depth_groups, groups);
  }

  Values depth_blocks(const Schedule& s) const {
    const int64_t least = least_depth(s);
    return fitting(s, &Schedule::depth_block, up_to(depth(), {least, 2 * least, 4 * least}));
  }

  Values buffers(const Schedule& s) const {
    return fitting(s, &Schedule::prefetch_weights,
                   up_to(ceil_div(depth(), s.depth_block) - 1, among(breadth, {0, 1, 2}, {3})));
  }

  Values depth_parts(const Schedule& s) const {
    Values parts = among(breadth, {0, 2, 4, 8, 16, 64, 256}, {3, 6, 32, 128});
    parts.erase(parts.upper_bound(work.depth / s.depth_block), parts.end());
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
          {&Schedule::depth_groups, by(&Tiled::depth_groups)},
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

int registers_of(const Tiling& tiling) {
  constexpr int for_addresses = 40;
  constexpr int most_held = 10;  // ptxas works further addresses out again
  const BlockTile tile(tiling);
  const int columns = tiling.vectors * gpu_lanes;
  const int of_a_staged_vector = tile.has_tensor_cores ? gpu_lanes + 1 : 2 * gpu_lanes;  // with its address
  return tiling.rows * columns * (tiling.products == GpuProducts::split ? 2 : 1) +
         2 * (tiling.rows + columns) + std::min(staged_vectors(tile), most_held) * of_a_staged_vector +
         for_addresses;
}

std::vector<Knob> gpu_knobs(const Workload& work, const Setting& setting, Breadth breadth) {
  if (has_block_tiles(work, setting)) return tiled_knobs({work, setting, breadth});
  Values threads = among(breadth, {warp_threads, 64, 128, 256}, {512});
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
    if (work.terms <= short_sum) counts.insert(gpu_lanes * work.terms * s.block_threads);  // a vector each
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
