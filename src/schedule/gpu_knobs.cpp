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

/// The highest GpuTile::tensor_cores that is of any use. Split products round differently.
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

bool tile_fits(const GpuTile& s, const Workload& work, const Setting& setting) {
  const Gpu gpu = gpu_of(setting);
  const auto is_within = [](int value, int most) { return value >= 1 && value <= most; };
  if (!is_within(s.thread_rows, most_tile_side) || !is_within(s.thread_vectors, most_tile_side) ||
      !is_within(s.threads_down, gpu.block_threads) || !is_within(s.threads_across, gpu.block_threads) ||
      !is_within(s.depth_block, gpu.block_threads) || !is_within(s.threads_deep, s.depth_block) ||
      !is_within(s.buffers, most_buffers) || s.depth_block % gpu_lanes != 0 ||
      s.depth_block % s.threads_deep != 0) {
    return false;
  }
  if (s.tensor_cores != 0 && (s.tensor_cores != most_tensor_cores(work, setting) || s.thread_rows % 2 != 0 ||
                              s.threads_down % warp_down != 0 || s.threads_across % warp_across != 0 ||
                              s.depth_block / s.threads_deep % tensor_side != 0)) {
    return false;
  }
  const auto fits = [&](const Tiling& tiling) {
    const BlockTile tile(tiling);
    const int registers = registers_of(tiling);
    return threads_fit(tile.threads, gpu) && tile.shared_bytes() <= gpu.shared_bytes &&
           staged_vectors(tile) <= most_staged_vectors && registers <= most_registers &&
           registers * tile.threads <= registers_of_a_block && tile.depth % gpu_lanes == 0;
  };
  if (work.kind != Workload::Kind::rows) return fits(block_tiling(s, work.gpu_products));
  // A later stage's factors may not be halves.
  return std::ranges::all_of(std::array{work.gpu_products, GpuProducts::split}, [&](GpuProducts products) {
    return fits(block_tiling(s, products)) && fits(without_groups(block_tiling(s, products)));
  });
}

/// Without all but the first of the values that reach `limit`.
Values up_to(int64_t limit, Values values) {
  const auto enough = values.lower_bound(limit);
  if (enough != values.end()) values.erase(std::next(enough), values.end());
  return values;
}

/// Each knob keeps the values that fit with the later ones at their least. Its own least always does.
struct Tiled {
  Values fitting(GpuTile s, int GpuTile::* member, Values values) const {
    const int64_t least = *values.begin();
    std::erase_if(values, [&](int64_t value) {
      GpuTile tried = s;
      tried.*member = static_cast<int>(value);
      bool is_later = member == &GpuTile::threads_across;
      if (is_later) tried.threads_down = warp_down;
      is_later = is_later || member == &GpuTile::threads_down;
      if (is_later) tried.threads_deep = 1;
      if (is_later || member == &GpuTile::threads_deep) tried.depth_block = least_depth(tried);
      if (member != &GpuTile::buffers) tried.buffers = 1;
      const bool is_unlikely =
          BlockTile(block_tiling(tried, work.gpu_products)).threads > most_likely_threads;
      return value != least &&
             (!tile_fits(tried, work, setting) || (is_unlikely && breadth == Breadth::likely));
    });
    return values;
  }

  static int least_share(const GpuTile& s) { return s.tensor_cores != 0 ? tensor_side : 8; }
  static int least_depth(const GpuTile& s) { return least_share(s) * s.threads_deep; }
  /// Attention's depths are its heads' and its keys'.
  int64_t depth() const { return work.kind == Workload::Kind::rows ? work.columns : work.depth; }

  Values thread_rows(const GpuTile& s) const {
    return s.tensor_cores != 0 ? Values{2, 4, 8} : among(breadth, {2, 4, 8}, {1});
  }

  /// With powers of two, a thread's staged vectors lie at fixed distances and share their addresses.
  Values threads_across(const GpuTile& s) const {
    return fitting(s, &GpuTile::threads_across,
                   up_to(ceil_div(work.columns, int64_t{s.thread_vectors} * gpu_lanes),
                         among(breadth, {4, 8, 16}, {12, 32})));
  }

  Values threads_down(const GpuTile& s) const {
    const Values threads = among(breadth, {8, 16, 32}, {24, 64});
    return fitting(s, &GpuTile::threads_down,
                   work.fixed_rows ? up_to(ceil_div(work.rows, s.thread_rows), threads) : threads);
  }

  Values threads_deep(const GpuTile& s) const {
    Values groups = among(breadth, {1, 2, 4, 8}, {3, 6, 16});
    groups.erase(groups.upper_bound(ceil_div(depth(), least_share(s))), groups.end());
    return fitting(s, &GpuTile::threads_deep, groups);
  }

  Values depth_blocks(const GpuTile& s) const {
    const int64_t least = least_depth(s);
    return fitting(s, &GpuTile::depth_block, up_to(depth(), {least, 2 * least, 4 * least}));
  }

  Values buffers(const GpuTile& s) const {
    return fitting(s, &GpuTile::buffers,
                   up_to(ceil_div(depth(), s.depth_block), among(breadth, {1, 2, 3, 4}, {6})));
  }

  Values depth_parts(const GpuTile& s) const {
    Values parts = among(breadth, {0, 2, 3, 4, 6, 8, 16, 64, 256}, {12, 32, 128});
    parts.erase(parts.upper_bound(work.depth / s.depth_block), parts.end());
    return parts;
  }

  Workload work;
  Setting setting;
  Breadth breadth;
};

Template tiled_template(const Tiled& tiled) {
  const auto by = [&](Values (Tiled::*values)(const GpuTile&) const) {
    return [=](const Schedule& s) { return (tiled.*values)(s.as<GpuTile>()); };
  };
  std::vector<Knob> knobs{{field<&GpuTile::tensor_cores>,
                           always(among(tiled.breadth, {most_tensor_cores(tiled.work, tiled.setting)}, {0}))},
                          {field<&GpuTile::thread_vectors>, always({1, 2})},
                          {field<&GpuTile::thread_rows>, by(&Tiled::thread_rows)},
                          {field<&GpuTile::threads_across>, by(&Tiled::threads_across)},
                          {field<&GpuTile::threads_down>, by(&Tiled::threads_down)},
                          {field<&GpuTile::threads_deep>, by(&Tiled::threads_deep)},
                          {field<&GpuTile::depth_block>, by(&Tiled::depth_blocks)},
                          {field<&GpuTile::buffers>, by(&Tiled::buffers)}};
  if (tiled.work.kind == Workload::Kind::rows) return {GpuAttentionSchedule(), knobs};
  knobs.push_back({field<&GpuDirectSchedule::depth_parts>, by(&Tiled::depth_parts)});
  return {GpuDirectSchedule(), knobs};
}

/// Whether the work's contractions go through tiles in shared memory. Too few rows would not reuse them.
bool has_block_tiles(const Workload& work, const Setting& setting) {
  return work.kind != Workload::Kind::loops && work.has_contraction && !work.multiplier.is_wide() &&
         setting.opt_level >= 2 && (work.rows >= fewest_tiled_rows || !work.fixed_rows);
}

}  // namespace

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

Template gpu_template(const Workload& work, const Setting& setting, Breadth breadth) {
  if (has_block_tiles(work, setting)) return tiled_template({work, setting, breadth});
  Values threads = among(breadth, {warp_threads, 64, 128, 256}, {512});
  std::erase_if(threads, [&](int64_t count) {
    return count > warp_threads && !threads_fit(static_cast<int>(count), gpu_of(setting));
  });
  if (work.kind == Workload::Kind::rows) {
    return {GpuRowsSchedule(),
            {{field<&GpuRowsSchedule::block_threads>, always(threads)},
             {field<&GpuRowsSchedule::row_block>, always(among(breadth, {1, 4, 16}, {2, 8, 64}))}}};
  }
  const auto grains = [=](const Schedule& s) {
    const int block = s.as<GpuLoopsSchedule>().block_threads;
    Values counts;
    for (const int64_t each : among(breadth, {4, 8, 16, 32, 64}, {1, 256})) counts.insert(each * block);
    if (work.terms <= short_sum) counts.insert(gpu_lanes * work.terms * block);  // a vector each
    return counts;
  };
  return {GpuLoopsSchedule(),
          {{field<&GpuLoopsSchedule::block_threads>, always(threads)},
           {field<&GpuLoopsSchedule::grain>, grains}}};
}

bool fits_gpu(const Schedule& schedule, const Workload& work, const Setting& setting) {
  if (!is_local(schedule) || schedule.parallelism.threads != 0) return false;
  if (const auto* tile = schedule.find<GpuTile>()) return tile_fits(*tile, work, setting);
  if (const auto* rows = schedule.find<GpuRowsSchedule>())
    return rows->row_block > 0 && threads_fit(rows->block_threads, gpu_of(setting));
  const auto& loops = schedule.as<GpuLoopsSchedule>();
  return loops.grain > 0 && threads_fit(loops.block_threads, gpu_of(setting));
}

}  // namespace strop
