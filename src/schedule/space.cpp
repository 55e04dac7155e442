#include "schedule/space.h"

#include <set>

#include "kernel/algorithms.h"
#include "kernel/toom_cook.h"
#include "schedule/cost.h"

namespace strop {
namespace {

using Choices = std::set<int64_t>;

constexpr std::array unrolls{4, 2, 1};
constexpr int64_t usual_rows = 128;

/// Replaces each schedule by one for each value of `field` that `choices` gives for it.
template <class Choose>
void expand(std::vector<Schedule>& schedules, int Schedule::* field, const Choose& choices) {
  std::vector<Schedule> expanded;
  for (Schedule schedule : schedules) {
    for (const int64_t value : choices(schedule)) {
      schedule.*field = static_cast<int>(std::min<int64_t>(value, INT32_MAX));
      expanded.push_back(schedule);
    }
  }
  schedules = std::move(expanded);
}

auto always(const Choices& choices) {
  return [choices](const Schedule&) { return choices; };
}

Choices tile_heights(int vectors, int64_t rows, bool fixed, const Target& target) {
  constexpr int most_row_pointers = 12;  // beyond this they spill from the general registers
  const int most = std::min(most_tile_rows(vectors, target), most_row_pointers);
  Choices heights;
  for (const int height : {most, most - 1, most * 2 / 3 + 1}) {
    // Where the rows are fixed, the same number of tiles may cover them with lower ones.
    heights.insert(fixed ? ceil_div(rows, ceil_div(rows, std::max(height, 1))) : std::max(height, 1));
  }
  return heights;
}

/// Blocks that cut the rows into a few tasks for each thread, or into a few tiles each.
Choices row_blocks(int64_t rows, bool fixed, int tile_rows, int threads) {
  Choices blocks;
  if (fixed) blocks.insert(0);
  for (const int64_t parts : {1, threads, 2 * threads, 4 * threads, 7 * threads}) {
    if (parts > 1 || !fixed)
      blocks.insert(fixed && rows % parts == 0 ? rows / parts : round_up(ceil_div(rows, parts), tile_rows));
  }
  for (const int64_t tiles : {1, 2, 4, 8, 16}) {
    if (tiles * tile_rows < rows || !fixed) blocks.insert(tiles * tile_rows);
  }
  return blocks;
}

Choices panel_blocks(int64_t panels, int threads) {
  Choices blocks{0};
  for (const int64_t size : {int64_t{1}, int64_t{2}, int64_t{4}, ceil_div(panels, threads)}) {
    if (size < panels) blocks.insert(size);
  }
  return blocks;
}

Choices depth_blocks(int64_t depth) {
  constexpr int64_t longest_unblocked_sum = 4096;  // a longer one drifts
  Choices blocks;
  if (depth <= longest_unblocked_sum) blocks.insert(0);
  for (const int64_t size : {128, 256, 512, 1024}) {
    if (size < depth) blocks.insert(size);
  }
  return blocks;
}

std::vector<Schedule> tiled_space(Schedule base, const Workload& work, const Target& target) {
  const bool winograd = base.algorithm == Algorithm::winograd;
  const int64_t rows = winograd ? work.tiles(base.winograd_tile) : work.rows;
  const int64_t vectors = ceil_div(work.columns, target.lanes);
  const auto panels = [&](const Schedule& s) { return ceil_div(vectors, s.tile_vectors); };
  Choices widths;
  for (const int64_t width : {2, 3, 4}) widths.insert(std::min(width, vectors));

  base.unroll = 1;
  std::vector<Schedule> space{base};
  expand(space, &Schedule::tile_vectors, always(widths));
  expand(space, &Schedule::tile_rows,
         [&](const Schedule& s) { return tile_heights(s.tile_vectors, rows, work.fixed_rows, target); });
  expand(space, &Schedule::row_block,
         [&](const Schedule& s) { return row_blocks(rows, work.fixed_rows, s.tile_rows, target.threads); });
  expand(space, &Schedule::panel_block,
         [&](const Schedule& s) { return panel_blocks(panels(s), target.threads); });
  expand(space, &Schedule::panels_first, [](const Schedule& s) {
    return s.row_block != 0 && s.panel_block != 0 ? Choices{0, 1} : Choices{0};
  });
  if (winograd) {
    expand(space, &Schedule::shared_transform,
           [](const Schedule& s) { return s.panel_block != 0 ? Choices{0, 1} : Choices{0}; });
  }
  expand(space, &Schedule::depth_block, always(depth_blocks(winograd ? work.depth / work.taps : work.depth)));
  return space;
}

std::vector<Schedule> rows_space(const Workload& work, const Setting& setting) {
  std::vector<Schedule> space{{.algorithm = Algorithm::rows}};
  if (!work.has_contraction || setting.opt_level < 2) {
    expand(space, &Schedule::row_block, always({4, 8, 16, 32, 64}));
    expand(space, &Schedule::row_step,
           [](const Schedule& s) { return Choices{2, 4, std::min(s.row_block, 8)}; });
    return space;
  }
  space[0].unroll = 1;
  expand(space, &Schedule::tile_vectors, always({2, 4}));
  expand(space, &Schedule::tile_rows, [&](const Schedule& s) {
    const int most = most_tile_rows(s.tile_vectors, setting.target);
    return Choices{std::min(most, 4), std::min(most, 8)};
  });
  expand(space, &Schedule::row_step, [](const Schedule& s) {
    return Choices{s.tile_rows, int64_t{2} * s.tile_rows, int64_t{4} * s.tile_rows};
  });
  expand(space, &Schedule::row_block, always({32, 64, 128, 256}));
  return space;
}

std::vector<Schedule> space_of(const Workload& work, const Setting& setting) {
  if (work.kind == Workload::Kind::rows) return rows_space(work, setting);
  if (work.kind == Workload::Kind::loops || setting.opt_level < 2) {
    std::vector<Schedule> space(1);
    expand(space, &Schedule::row_block, always({1 << 11, 1 << 13, 1 << 15, 1 << 17}));
    return space;
  }
  std::vector<Schedule> space = tiled_space({.algorithm = Algorithm::direct}, work, setting.target);
  for (int side = 2; side <= largest_winograd_tile && work.image && setting.opt_level >= 3; ++side) {
    std::ranges::copy(
        tiled_space({.algorithm = Algorithm::winograd, .winograd_tile = side}, work, setting.target),
        std::back_inserter(space));
  }
  for (Schedule& schedule : space) set_prefetching(schedule, work, setting);
  return space;
}

/// A free number of rows may be far from its hint, which is often just the second size that Dynamo saw. So
/// one schedule must also serve a short, a usual and a long sequence.
std::vector<Workload> likely_workloads(const Workload& work) {
  std::vector<Workload> likely{work};
  if (work.fixed_rows || work.image) return likely;
  for (const int64_t rows : {usual_rows / 8, usual_rows, usual_rows * 4})
    likely.push_back(work.with_rows(rows));
  return likely;
}

}  // namespace

/// By the sum, over the likely workloads, of how many times slower than the best a schedule is.
std::vector<Schedule> ranked_schedules(const Workload& work, const Setting& setting) {
  const std::vector<Workload> likely = likely_workloads(work);
  const std::vector<Schedule> space =
      space_of(likely.size() > 1 ? work.with_rows(std::max(work.rows, usual_rows)) : work, setting);
  std::vector<std::pair<double, size_t>> costs;
  for (size_t i = 0; i < space.size(); ++i) costs.emplace_back(0, i);
  for (const Workload& each : likely) {
    std::vector<double> cycles;
    for (const Schedule& schedule : space) cycles.push_back(predicted_cycles(each, schedule, setting));
    const double least = std::ranges::min(cycles);
    for (auto& [cost, position] : costs) cost += cycles[position] / least;
  }
  std::ranges::sort(costs);
  std::vector<Schedule> ranked;
  ranked.reserve(space.size());
  for (const auto& [cycles, position] : costs) ranked.push_back(space[position]);
  return ranked;
}

std::vector<Schedule> variants_of(const Schedule& schedule) {
  std::vector<Schedule> variants;
  const auto vary = [&](int Schedule::* field, int value) {
    if (schedule.*field != value) variants.emplace_back(schedule).*field = value;
  };
  if (schedule.tile_rows == 0) return variants;
  if (schedule.algorithm != Algorithm::rows) vary(&Schedule::prefetch_weights, 1 - schedule.prefetch_weights);
  if (schedule.algorithm != Algorithm::rows) vary(&Schedule::prefetch_results, 1 - schedule.prefetch_results);
  for (const int unroll : unrolls) vary(&Schedule::unroll, unroll);
  return variants;
}

Schedule with_details(Schedule schedule, const Schedule& source) {
  schedule.unroll = source.unroll;
  schedule.prefetch_weights = source.prefetch_weights;
  schedule.prefetch_results = source.prefetch_results;
  return schedule;
}

bool is_offered(const Schedule& schedule, const std::vector<Schedule>& space) {
  const auto matches = [&](const Schedule& offered) { return with_details(offered, schedule) == schedule; };
  return (schedule.unroll == 0 || contains(unrolls, schedule.unroll)) && std::ranges::any_of(space, matches);
}

}  // namespace strop
