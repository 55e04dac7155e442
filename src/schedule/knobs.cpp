#include "kernel/tiles.h"
#include "kernel/toom_cook.h"
#include "schedule/gpu.h"

namespace strop {
namespace {

constexpr int most_tile_vectors = 6;
constexpr int tallest_tile = 14;
constexpr int most_unroll = 4;
constexpr int many_threads = 16;

Values below(int64_t limit, Values values) {
  values.erase(values.lower_bound(limit), values.end());
  return values;
}

Values flag_if(bool matters) { return matters ? Values{0, 1} : Values{0}; }

/// The knobs of a contraction.
struct Tiled {
  int64_t rows(const Schedule& s) const { return products_of(work, s).rows; }
  int64_t vectors(const Schedule& s) const {
    return ceil_div(products_of(work, s).columns, setting.target.lanes);
  }
  /// Many threads need smaller tiles, or some get none.
  Breadth tile_breadth() const { return setting.target.threads >= many_threads ? Breadth::wide : breadth; }

  Values own_panels(const Schedule& s) const {
    return flag_if(work.may_stream && setting.opt_level >= 2 && s.winograd_tile == 0);
  }

  Values fixed_points(const Schedule& /*unused*/) const {
    return work.fixed_point && setting.opt_level >= 3 ? among(breadth, {1}, {0}) : Values{0};
  }

  Values winograd_tiles(const Schedule& /*unused*/) const {
    Values sides{0};
    // Its transforms take a vector of channels at a time, and a first layer has only three.
    const int64_t channels = work.is_by_weights ? work.rows / 9 : work.depth / work.taps;
    if (breadth == Breadth::likely && 2 * channels < setting.target.lanes) return sides;
    const int largest = is_integer(work.multiplier.sum) ? 2 : largest_winograd_tile;
    for (int side = 2; side <= largest && work.image && setting.opt_level >= 3; ++side) sides.insert(side);
    return sides;
  }

  Values tile_widths(const Schedule& s) const {
    Values widths;
    for (const int64_t width : among(breadth, {2, 3, 4}, {1, 5, most_tile_vectors}))
      widths.insert(std::min(width, vectors(s)));
    return widths;
  }

  Values tile_heights(const Schedule& s) const {
    // Beyond this the rows' pointers may spill from the general registers, of which Arm has twice as many.
    const int most_row_pointers = setting.target.is_arm() ? tallest_tile : 12;
    const int temporaries = products_of(work, s).temporaries(s.tile_vectors, setting.target);
    const int room = std::max(most_tile_rows(s.tile_vectors, setting.target, temporaries), 1);
    const int most = std::min(room, most_row_pointers);
    Values heights;
    for (const int64_t height : among(tile_breadth(), {most, most - 1, most * 2 / 3 + 1},
                                      {std::min(room, tallest_tile), most - 2, (most + 1) / 2})) {
      // Where the rows are fixed, the same number of tiles may cover them with lower ones.
      const int64_t some = std::clamp<int64_t>(height, 1, room);
      heights.insert(work.fixed_rows ? ceil_div(rows(s), ceil_div(rows(s), some)) : some);
    }
    return heights;
  }

  /// Blocks that cut the rows into a few tasks for each thread, or into a few tiles each.
  Values row_blocks(const Schedule& s) const {
    const int64_t threads = setting.target.threads;
    const bool fixed = work.fixed_rows;
    Values blocks;
    if (fixed || s.own_panels != 0) blocks.insert(0);
    for (const int64_t parts :
         among(breadth, {1, threads, 2 * threads, 4 * threads, 7 * threads}, {3 * threads, 14 * threads})) {
      if (parts > 1 || !fixed)
        blocks.insert(fixed && rows(s) % parts == 0 ? rows(s) / parts
                                                    : round_up(ceil_div(rows(s), parts), s.tile_rows));
    }
    if (s.own_panels != 0) return blocks;  // each block of rows packs the panels again
    for (const int64_t tiles : among(breadth, {1, 2, 4, 8, 16}, {3, 6, 32})) {
      if (tiles * s.tile_rows < rows(s) || !fixed) blocks.insert(tiles * s.tile_rows);
    }
    return blocks;
  }

  Values panel_blocks(const Schedule& s) const {
    const int64_t panels = ceil_div(vectors(s), s.tile_vectors);
    const int64_t each = ceil_div(panels, setting.target.threads);
    if (s.own_panels != 0) return below(panels, among(breadth, {0, 2, 3, 4, 6, 8}, {1, 5, 12, 16}));
    return below(panels, among(breadth, {0, 1, 2, 4, each}, {3, 8, ceil_div(each, 2)}));
  }

  Values depth_blocks(const Schedule& s) const {
    const int64_t depth = products_of(work, s).depth;
    Values blocks = below(depth, among(breadth, {0, 128, 256, 512, 1024}, {32, 64, 192, 384, 768, 2048}));
    if (depth > longest_unblocked_sum) blocks.erase(0);
    return blocks;
  }

  Values depth_parts(const Schedule& s) const {
    if (s.own_panels == 0 || s.depth_block == 0) return {0};
    const int64_t threads = setting.target.threads;
    Values parts = below(ceil_div(work.depth, s.depth_block) + 1,
                         among(breadth, {0, threads, 4 * threads}, {2 * threads, 8 * threads}));
    parts.erase(1);
    return parts;
  }

  /// About 48 multiplications in a turn hide the loop's own instructions. On Skylake, BERT gains 4% by that
  /// with AVX-512, and 8% with AVX2.
  int likely_unroll(const Schedule& s) const {
    if (work.multiplier.kind == Multiplier::Kind::vpmaddwd) return 2;  // 4% on Zen 3; 4 turns lose on Skylake
    if (s.tile_rows == 1) return 1;                                    // it waits for its weights
    const bool is_short = s.tile_rows * s.tile_vectors <= 12 && products_of(work, s).panels.operations == 0;
    return is_short ? most_unroll : 2;
  }

  Values unrolls(const Schedule& s) const { return among(breadth, {likely_unroll(s)}, {1, 2, most_unroll}); }

  Workload work;
  Setting setting;
  Breadth breadth;
};

std::vector<Knob> tiled_knobs(const Tiled& tiled) {
  const bool wide = tiled.breadth == Breadth::wide;
  const auto by = [&](Values (Tiled::*values)(const Schedule&) const) {
    return std::bind_front(values, tiled);
  };
  return {
      {&Schedule::winograd_tile, by(&Tiled::winograd_tiles)},
      {&Schedule::own_panels, by(&Tiled::own_panels)},
      {&Schedule::fixed_point, by(&Tiled::fixed_points)},
      {&Schedule::tile_vectors, by(&Tiled::tile_widths)},
      {&Schedule::tile_rows, by(&Tiled::tile_heights)},
      {&Schedule::row_block, by(&Tiled::row_blocks)},
      {&Schedule::panel_block, by(&Tiled::panel_blocks)},
      {&Schedule::panels_first,
       [](const Schedule& s) { return flag_if(s.row_block != 0 && s.panel_block != 0); }},
      {&Schedule::shared_transform,
       [](const Schedule& s) { return flag_if(transforms(s) && s.panel_block != 0); }},
      {&Schedule::depth_block, by(&Tiled::depth_blocks)},
      {&Schedule::depth_parts, by(&Tiled::depth_parts)},
      {&Schedule::unroll, by(&Tiled::unrolls)},
      {&Schedule::prefetch_weights, always(flag_if(wide))},
      {&Schedule::prefetch_results, [wide](const Schedule& s) { return flag_if(wide && !transforms(s)); }},
  };
}

std::vector<Knob> attention_knobs(const Target& target, Breadth breadth) {
  const auto heights = [=](const Schedule& s) {
    Values rows;
    for (const int64_t wish : among(breadth, {4, 8}, {2, 6, 12}))
      rows.insert(std::min<int64_t>(wish, most_tile_rows(s.tile_vectors, target)));
    return rows;
  };
  const auto steps = [=](const Schedule& s) {
    Values rows;
    for (const int64_t tiles : among(breadth, {1, 2, 4}, {3, 8})) rows.insert(tiles * s.tile_rows);
    return rows;
  };
  return {{&Schedule::tile_vectors, always(among(breadth, {2, 4}, {1, 3}))},
          {&Schedule::tile_rows, heights},
          {&Schedule::row_step, steps},
          {&Schedule::row_block, always(among(breadth, {8, 16, 32, 64, 128, 256}, {48, 96, 512}))},
          {&Schedule::unroll, always(among(breadth, {1}, {2, most_unroll}))}};
}

bool has_tiles(const Workload& work, const Setting& setting) {
  return setting.target.gpu ? has_block_tiles(work, setting) : work.has_contraction && setting.opt_level >= 2;
}

/// Whether the wide space has the factors that choose the schedule's algorithm, and they choose that one.
bool offers_algorithm_of(const Schedule& schedule, const Workload& work, const Setting& setting) {
  const Algorithm plain = plain_algorithm(work, setting);
  const Tiled tiled{work, setting, Breadth::wide};
  const Values sides = plain == Algorithm::direct ? tiled.winograd_tiles({}) : Values{0};
  return sides.contains(schedule.winograd_tile) && tiled.own_panels(schedule).contains(schedule.own_panels) &&
         tiled.fixed_points({}).contains(schedule.fixed_point) &&
         schedule.algorithm == algorithm_for(schedule, plain);
}

}  // namespace

Algorithm plain_algorithm(const Workload& work, const Setting& setting) {
  if (work.kind == Workload::Kind::rows) return Algorithm::rows;
  return work.kind == Workload::Kind::contraction && has_tiles(work, setting) ? Algorithm::direct
                                                                              : Algorithm::loops;
}

Algorithm algorithm_for(const Schedule& schedule, Algorithm plain) {
  if (schedule.own_panels != 0) return Algorithm::streamed;
  return schedule.winograd_tile != 0 ? Algorithm::winograd : plain;
}

std::vector<Knob> knobs_of(const Workload& work, const Setting& setting, Breadth breadth) {
  if (setting.target.gpu) return gpu_knobs(work, setting, breadth);
  const Algorithm algorithm = plain_algorithm(work, setting);
  if (algorithm == Algorithm::direct) return tiled_knobs({work, setting, breadth});
  if (algorithm == Algorithm::loops) {
    return {{&Schedule::row_block, always(among(breadth, {1 << 11, 1 << 13, 1 << 15, 1 << 17},
                                                {1 << 9, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20}))}};
  }
  if (has_tiles(work, setting)) return attention_knobs(setting.target, breadth);
  const auto steps = [=](const Schedule& s) {
    return among(breadth, {2, 4, std::min(s.row_block, 8)}, {1, 16});
  };
  return {{&Schedule::row_block, always(among(breadth, {4, 8, 16, 32, 64}, {1, 2, 128}))},
          {&Schedule::row_step, steps}};
}

bool applies(const Schedule& schedule, const Workload& work, const Setting& setting) {
  if (std::ranges::min(factors_of(schedule)) < 0) return false;
  if (setting.target.gpu) return fits_gpu(schedule, work, setting);
  const Algorithm plain = plain_algorithm(work, setting);
  const bool is_for_a_gpu = schedule.block_threads != 0 || schedule.tensor_cores != 0;
  const bool lacks_blocks = (plain != Algorithm::direct && schedule.row_block == 0) ||
                            (plain == Algorithm::rows && schedule.row_step == 0);
  if (is_for_a_gpu || lacks_blocks || !offers_algorithm_of(schedule, work, setting)) return false;
  if (plain == Algorithm::loops || !has_tiles(work, setting)) return schedule.tile_rows == 0;
  const int64_t longest_sum =
      schedule.depth_block != 0 ? schedule.depth_block : products_of(work, schedule).depth;
  return schedule.tile_vectors >= 1 && schedule.tile_vectors <= most_tile_vectors &&
         schedule.tile_rows >= 1 &&
         schedule.tile_rows <= most_tile_rows(schedule.tile_vectors, setting.target) &&
         schedule.unroll <= most_unroll && longest_sum <= longest_unblocked_sum;
}

}  // namespace strop
