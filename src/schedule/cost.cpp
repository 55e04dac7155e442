#include "schedule/cost.h"

#include <cmath>

#include "kernel/layout.h"
#include "kernel/pack_a.h"
#include "schedule/gpu.h"
#include "schedule/machine.h"

namespace strop {
namespace {

// What another core has just written costs this many reads from L3. On Zen 4, 12 makes ResNet-18 as fast as 2
// does while the two cores are close, and 12% faster while they are far apart.
constexpr double handover = 12;

// The same for activations that cross between cores. On Zen 5, 4 makes ResNet-50 2% faster than 0 does while
// the two cores are close, and 9% while they are far apart. ResNet-18, MobileNetV2 and BERT do not change.
constexpr double crossing = 4;

// Added to a tile with more rows than L1 has ways, since rows are often a power of two apart. On
// Zen 4, which has 8, it makes ResNet-50 7% faster.
constexpr double crowded_rows = 0.1;
constexpr int64_t l1_way_bytes = 4096;

// Estimates, for each element of a vector whose lanes lie in different planes.
constexpr double gather_cycles = 2.5;
// On Zen 5, storing a result so takes as long as converting it afterwards.
constexpr double scatter_cycles = 2.8;

// Estimates, as shares of a kernel's time.
constexpr double planar_broadcasts = 0.2;   // added to a tile's time, when each step reads another plane
constexpr double blocked_addresses = 0.01;  // added for each side in blocks, whose loops are one deeper

// Estimates of how full a cache may be, as shares of its size. Other data streams through it too.
constexpr double kept_share = 0.55;
constexpr double kept_share_of_a_block = 0.7;  // in L1, for weights that every tile reads
constexpr double l2_misses_from = 0.5;         // from here on, misses grow evenly
constexpr double l2_misses_over = 0.7;         // and this much further, every read misses

// Of long blocks of int16.
constexpr double steps_to_end_a_block = 2;
constexpr double cycles_to_scale_a_block = 10;
constexpr double cycles_to_convert_a_vector = 3;
constexpr double cycles_to_guard_a_row = 8;

constexpr double element = sizeof(float);

double parts(double whole, double size) { return std::ceil(whole / size); }

bool fits(double bytes, int64_t cache) { return bytes <= kept_share * real(cache); }

bool has_crowded_rows(const GemmBlocking& schedule, const Target& target) {
  return schedule.tile_rows > target.l1_bytes / l1_way_bytes;
}

double result_bytes(const Workload& work) {
  return real(work.batch * work.rows * work.columns * work.result_size);
}

/// The exposed cycles to read `bytes` that were last read `distance` bytes ago.
double reread(double bytes, double distance, const Target& target) {
  if (fits(distance, target.l1_bytes)) return 0;
  const double missed =
      std::clamp((distance / real(target.l2_bytes) - l2_misses_from) / l2_misses_over, 0.0, 1.0);
  return bytes * (exposed_l2 / l2_bytes_per_cycle + missed * exposed_l3 / l3_bytes_per_cycle);
}

/// The exposed cycles to read `bytes` from L3.
double first_read(double bytes) { return bytes * exposed_l3 / l3_bytes_per_cycle; }

/// How a schedule cuts rows and panels into work items, and what falls to one thread.
struct Grid {
  Grid(const Products& products, const Workload& work, const GemmBlocking& schedule, int depth_parts,
       const Target& target)
      : panel_cost(products.panels),
        slowdown(products.multiplier.steps / products.multiplier.rate_on(target)),
        long_blocks(real(products.long_blocks)),
        all_rows(real(products.rows)),
        width(real(int64_t{schedule.tile_vectors} * target.lanes)),
        all_panels(parts(real(products.columns), width)),
        row_blocks(schedule.row_block == 0 ? 1 : parts(all_rows, schedule.row_block)),
        panel_blocks(schedule.panel_block == 0 ? 1 : parts(all_panels, schedule.panel_block)),
        rows(all_rows / row_blocks),
        panels(all_panels / panel_blocks) {
    const double count = real(work.batch) * row_blocks * panel_blocks * std::max(depth_parts, 1);
    const double largest =
        (schedule.row_block == 0 ? 1 : std::min<double>(schedule.row_block, all_rows) / rows) *
        (schedule.panel_block == 0 ? 1 : schedule.panel_block / panels);
    sharing = sharing_cycles(count, target.threads);
    // The busiest thread's load, in work items of the mean size.
    const double load_in_waves = parts(count, target.threads) * largest;
    const double load_with_stealing = count / target.threads + largest / 2;
    const double idle_at_the_end = target.threads > 1 ? last_work_item_share : 0;
    work_items = std::max(std::min(load_in_waves, load_with_stealing), largest) + idle_at_the_end;
    const double whole_rows = schedule.row_block == 0 ? rows : std::min<double>(schedule.row_block, all_rows);
    const double left_over = all_rows - (row_blocks - 1) * whole_rows;
    tiles =
        ((row_blocks - 1) * parts(whole_rows, schedule.tile_rows) + parts(left_over, schedule.tile_rows)) /
        row_blocks;
    const double inner = schedule.panels_first != 0 ? row_blocks : panel_blocks;
    const double outer_seen = std::max(work_items / inner, 1.0);
    const double inner_seen = work_items / outer_seen;
    distinct_rows = schedule.panels_first != 0 ? inner_seen : outer_seen;
    distinct_panels = schedule.panels_first != 0 ? outer_seen : inner_seen;
  }

  PanelCost panel_cost;
  double slowdown;  // of one use of the multiplier, against a multiply-add of floats
  double long_blocks;
  double all_rows;
  double width;
  double all_panels;
  double row_blocks;
  double panel_blocks;
  double rows;  // in an average work item, as are the next two
  double panels;
  double tiles = 0;
  double sharing = 0;     // cycles
  double work_items = 0;  // of one thread, as are the next two
  double distinct_rows = 0;
  double distinct_panels = 0;
};

/// The cycles for one step of the sum, over all of a work item's rows and one panel.
double step_cycles(const Grid& grid, const GemmBlocking& schedule, bool fixed_rows) {
  const auto tile = [&](double rows) {
    const double multiplies =
        (rows + unpacking_share * grid.panel_cost.operations) * schedule.tile_vectors / multiplies_per_cycle;
    const double loads = (rows + schedule.tile_vectors + schedule.prefetch_weights) / loads_per_cycle;
    return std::max({multiplies, loads, multiply_latency}) + exposed_loads * loads;
  };
  if (fixed_rows) return grid.tiles * tile(grid.rows / grid.tiles);
  // As `cover_rows` does it: what whole tiles leave is covered by ones of half the height.
  const double all_rows = grid.all_rows;
  const double half = parts(schedule.tile_rows, 2);
  const double whole = std::floor(all_rows / schedule.tile_rows);
  return (whole * tile(schedule.tile_rows) +
          parts(all_rows - whole * schedule.tile_rows, half) * tile(half)) /
         grid.row_blocks;
}

/// The cycles to test the padding of one tap, for all of a work item's rows and one panel.
double padding_cycles(const Grid& grid) { return 2 * grid.rows + 4 * grid.tiles; }

/// A sum over `depth` steps for all of a work item's rows and one panel, cut into the schedule's blocks.
struct Sums {
  Sums(double depth, const Grid& grid, const Workload& work, const GemmBlocking& schedule,
       const Target& target) {
    const double blocks = schedule.depth_block == 0 ? 1 : parts(depth, schedule.depth_block);
    const double bytes = depth * grid.width * grid.panel_cost.bytes;
    block_bytes = bytes / blocks;
    l2_passes = block_bytes <= kept_share_of_a_block * real(target.l1_bytes) ? 0 : grid.tiles - 1;
    const double neighbours =
        schedule.prefetch_weights * block_bytes + grid.rows * depth * element / blocks / real(work.taps);
    const double steps = depth * grid.slowdown + grid.long_blocks * steps_to_end_a_block;
    cycles = steps * step_cycles(grid, schedule, work.fixed_rows) + blocks * grid.tiles * cycles_per_tile +
             (blocks - 1) * grid.rows * schedule.tile_vectors * 2 +
             reread(l2_passes * bytes, block_bytes + neighbours, target);
  }

  double block_bytes = 0;
  double l2_passes = 0;  // how often the panel is read again from beyond L1
  double cycles = 0;
};

/// Joins one thread's arithmetic with the reading of weights, whose panels have `panel_bytes` each.
double with_weights(double busy, const Sums& sums, double panel_bytes, double rows_bytes, const Grid& grid,
                    const GemmBlocking& schedule, const Setting& setting) {
  const double work_item_bytes = grid.panels * panel_bytes;
  const double distinct = grid.distinct_panels * work_item_bytes;
  const double distance = rows_bytes + (schedule.panels_first != 0 ? work_item_bytes : distinct);
  const double repeated = grid.work_items * work_item_bytes - distinct;
  busy += reread(repeated, distance, setting.target) + grid.work_items * cycles_per_work_item;
  if (!setting.cold_weights) return std::max(busy + first_read(distinct), distinct / l3_bytes_per_cycle);
  // They arrive from memory during the work items that use them first, and only those hide the wait. Reads
  // from L2 queue with them, and nothing prefetches a thread's first block.
  const double rate = memory_bytes_of_a_thread(setting.target.threads);
  const double waiting = distinct * (1 / rate + sums.l2_passes / l2_bytes_per_cycle);
  const double hiding = busy * grid.distinct_panels / grid.work_items;
  return busy + std::max(waiting - hiding, 0.0) + exposed_memory * std::min(distinct / rate, hiding) +
         (grid.all_rows <= 1 ? 0 : sums.block_bytes / rate);
}

/// The reading of the A operand: once for each distinct block of rows, and again for each further panel.
double a_cycles(double rows_bytes, double panel_bytes, const Grid& grid, const GemmBlocking& schedule,
                const Target& target) {
  const double between_work_items =
      (schedule.panels_first != 0 ? grid.distinct_rows : 1) * rows_bytes + grid.panels * panel_bytes;
  return first_read(grid.distinct_rows * rows_bytes) +
         reread((grid.work_items - grid.distinct_rows) * rows_bytes, between_work_items, target) +
         reread(grid.work_items * (grid.panels - 1) * rows_bytes, rows_bytes + panel_bytes, target);
}

/// Threads that share out the rows keep a band of data from layer to layer. Those that share out the panels
/// read what the others wrote, and leave a result that the next kernel must fetch from all of them.
double crossing_cycles(const Workload& work, const Grid& grid, const Target& target) {
  const double seen = work.is_grouped() ? parts(grid.row_blocks, target.threads) / grid.row_blocks
                                        : grid.distinct_rows / (grid.row_blocks * real(work.batch));
  const double foreign = std::max(seen - 1.0 / target.threads, 0.0);
  return crossing * first_read(foreign * (real(work.a_bytes) + result_bytes(work) / 2));
}

/// Of the kernel that adds up the parts of split sums.
double joining_cycles(const Workload& work, double parts, const Target& target) {
  const double results = real(work.batch * work.rows * work.columns) / target.threads;
  return barrier_cycles(target.threads) + (parts + 1) * results * element / l3_bytes_per_cycle;
}

double direct_cycles(const Workload& work, const DirectSchedule& schedule, const Setting& setting) {
  const Target& target = setting.target;
  const Products products = products_of(work, {schedule});
  const Grid grid(products, work, schedule, schedule.depth_parts, target);
  const double sharers = std::max(schedule.depth_parts, 1);
  const double depth = real(products.depth) / sharers;
  const Sums sums(depth, grid, work, schedule, target);
  const double panel_bytes = depth * grid.width * products.panels.bytes;
  const double rows_bytes = real(work.a_bytes) / real(work.batch) / grid.row_blocks / sharers;

  double panel = sums.cycles + grid.rows * schedule.tile_vectors * (work.epilogue_cost + 1) / 2;
  if (has_crowded_rows(schedule, target)) panel *= 1 + crowded_rows;
  const bool has_lines =
      work.is_grouped() && schedule.row_block == work.line && schedule.tile_rows == work.line;
  if (work.padded && !has_lines) panel += real(work.taps) * padding_cycles(grid);
  double busy =
      grid.work_items * grid.panels * panel + a_cycles(rows_bytes, panel_bytes, grid, schedule, target);
  if (products.long_blocks > 0) {
    const double pixels = real(work.a_bytes) / element / real(work.depth);  // in whole rows of the A operand
    const bool has_own_rows = work.fixed_rows && converts_own_rows(work.taps, work.rows * work.depth,
                                                                   std::llround(grid.panel_blocks));
    busy += grid.work_items * grid.rows * (grid.long_blocks + cycles_to_guard_a_row) +
            (has_own_rows ? grid.work_items * grid.rows * converting_cycles(products, target)
                          : barrier_cycles(target.threads) +
                                pixels * converting_cycles(products, target) / target.threads);
  }
  return grid.sharing + crossing_cycles(work, grid, target) +
         (sharers > 1 ? joining_cycles(work, sharers, target) : 0) +
         with_weights(busy, sums, panel_bytes, rows_bytes, grid, schedule, setting);
}

double streamed_cycles(const Workload& work, const StreamedSchedule& schedule, const Target& target) {
  const Grid grid(products_of(work, {schedule}), work, schedule, schedule.depth_parts, target);
  const double all_blocks = schedule.depth_block == 0 ? 1 : parts(real(work.depth), schedule.depth_block);
  const double sharers = std::max(schedule.depth_parts, 1);
  const double depth = real(work.depth) / all_blocks;
  const double panels_bytes = depth * grid.panels * grid.width * element;
  const double rows_bytes = real(work.a_bytes) / real(work.batch) / grid.row_blocks / all_blocks;
  const double vectors = grid.rows * grid.panels * schedule.tile_vectors;

  double block = grid.panels * (depth * step_cycles(grid, schedule, true) + grid.tiles * cycles_per_tile) +
                 2 * vectors + panels_bytes / memory_bytes_per_cycle + first_read(rows_bytes) +
                 reread(grid.tiles * panels_bytes, panels_bytes, target);
  if (has_crowded_rows(schedule, target)) block *= 1 + crowded_rows;
  if (work.padded) block += grid.panels * real(work.taps) / all_blocks * padding_cycles(grid);
  const double results = real(work.batch * work.rows * work.columns) / target.threads;
  double finish = results / target.lanes * (work.epilogue_cost + 1) / 2;
  if (all_blocks > 1) {
    block += first_read(vectors * target.lanes * element);
    finish += joining_cycles(work, sharers, target);
  }
  return grid.sharing + grid.work_items * (parts(all_blocks, sharers) * block + cycles_per_work_item) +
         finish;
}

double winograd_cycles(const Workload& work, const WinogradSchedule& schedule, const Setting& setting) {
  const Target& target = setting.target;
  const Products products = products_of(work, {schedule});
  const Grid grid(products, work, schedule, 1, target);
  const double positions = real(products.count);
  const double channels = real(products.depth);
  const double panel_bytes = positions * channels * grid.width * element;
  const double inputs_bytes = positions * grid.rows * channels * element;
  const double products_bytes = positions * grid.rows * grid.width * element;
  const double vectors = grid.rows * schedule.tile_vectors;
  const double working_set = inputs_bytes + products_bytes + std::min(panel_bytes, real(target.l2_bytes) / 2);

  const Sums sums(channels, grid, work, schedule, target);
  const double panel = positions * (sums.cycles + vectors * (0.5 + transform_cycles)) +
                       vectors * real(products.results) * (work.epilogue_cost + 1) / 2 +
                       reread(inputs_bytes + 2 * products_bytes, working_set, target);
  const double per_tile =
      positions * (parts(channels * products.multiplier.steps, target.lanes) * transform_cycles + 1 +
                   converting_cycles(products, target));
  const double transforming =
      schedule.shared_transform != 0
          ? grid.all_rows * per_tile / target.threads + barrier_cycles(target.threads) +
                handover * first_read(grid.distinct_rows * inputs_bytes)
          : grid.work_items * (grid.rows * per_tile + 2 * reread(inputs_bytes, working_set, target));
  const double input =
      first_read(grid.distinct_rows * real(work.a_bytes) / real(work.batch) / grid.row_blocks);
  return grid.sharing + transforming + crossing_cycles(work, grid, target) +
         with_weights(grid.work_items * grid.panels * panel + input, sums, panel_bytes,
                      inputs_bytes + products_bytes, grid, schedule, setting);
}

double rows_cycles(const Workload& work, const RowsSchedule& schedule, const Target& target) {
  // Estimates.
  constexpr double rows_to_pack = 8;      // packing keys and values costs about what this many rows do
  constexpr double rows_to_convert = 16;  // and with the keys in int16
  constexpr double share_of_scores = 0.3;
  constexpr int widest_cheap_panel = 32;
  constexpr double penalty = 0.1;  // for a wider panel, for steps of one row, or for steps beyond L1
  const double blocks = parts(real(work.rows), schedule.row_block);
  const double work_items = parts(real(work.batch) * blocks, target.threads) + 0.5;
  double per_row = work.operations / real(work.batch * work.rows) / target.lanes / 2;
  double per_work_item = cycles_per_work_item;
  if (schedule.tile_rows > 0) {
    per_work_item += (schedule.fixed_point != 0 ? rows_to_convert : rows_to_pack) * per_row;
    if (schedule.fixed_point != 0) per_row *= std::lerp(1, 1 / target.rates.int16, share_of_scores);
    per_row *= 1 + 1.0 / schedule.tile_rows +
               (schedule.tile_vectors * target.lanes > widest_cheap_panel ? penalty : 0);
  }
  const double step_bytes = 3 * real(schedule.row_step * work.columns) * element;
  per_row *= 1 + penalty / schedule.row_step + (fits(step_bytes, target.l1_bytes) ? 0 : penalty);
  return sharing_cycles(real(work.batch) * blocks, target.threads) +
         work_items * (per_work_item + per_row * real(work.rows) / blocks);
}

double loops_cycles(const Workload& work, const LoopsSchedule& schedule, const Target& target) {
  const double count = schedule.grain == 0 ? 1 : parts(work.operations, schedule.grain);
  const double each = cycles_per_work_item + 2 * work.operations / count / target.lanes;
  return count == 1 ? each
                    : sharing_cycles(count, target.threads) + (parts(count, target.threads) + 0.5) * each;
}

bool is_planar(const Side& side, int layout) {
  return layout == usual_layout ? side.is_planar : layout == channels_first;
}

/// What the layouts add to `cycles`, which are for channels that lie last.
double layout_cycles(double cycles, const Workload& work, const Schedule& schedule, const Target& target) {
  const bool reads_planes = is_planar(work.read, schedule.layouts.reads);
  const bool writes_planes = is_planar(work.written, schedule.layouts.writes);
  const int blocked =
      (schedule.layouts.reads > channels_last ? 1 : 0) + (schedule.layouts.writes > channels_last ? 1 : 0);
  double added = blocked * blocked_addresses * cycles;
  if (schedule.is<LoopsSchedule>()) {
    // Vectors follow the result. Where one side has no channels, only the usual layout is known to suit it.
    const bool gathers = work.read.elements > 0 && work.written.elements > 0
                             ? reads_planes != writes_planes
                             : reads_planes != work.read.is_planar || writes_planes != work.written.is_planar;
    return added + (gathers ? work.operations * gather_cycles / target.threads : 0);
  }
  if (writes_planes) added += real(work.written.elements) * scatter_cycles / target.threads;
  if (!reads_planes || work.read.channels < target.lanes) return added;
  const auto* winograd = schedule.find<WinogradSchedule>();
  if (winograd == nullptr && !work.b_is_constant && pays_for_copy(work.columns, target))
    return added + real(work.read.elements) * element / l3_bytes_per_cycle / target.threads;
  if (winograd == nullptr) return added + planar_broadcasts * cycles;
  const double overlap = std::pow(1 + 2.0 / winograd->winograd_tile, 2);
  return added + real(work.read.elements) * overlap * gather_cycles / target.threads;
}

/// The cycles to pack a B operand that changes from call to call, as weights do in training. It is read
/// and written, and what L3 cannot keep is read back from memory.
double packing_cycles(const Workload& work, const Schedule& schedule, const Target& target) {
  if (work.packs_once) return 0;
  const double bytes = real(work.batch) * products_of(work, schedule).weight_bytes();
  const double rate = fits(bytes, target.l3_bytes) ? l3_bytes_per_cycle / 2 : memory_bytes_per_cycle / 2;
  return barrier_cycles(target.threads) + bytes * (1 / memory_bytes_per_cycle + 1 / rate) / target.threads;
}

double algorithm_cycles(const Workload& work, const Schedule& schedule, const Setting& setting) {
  const Target& target = setting.target;
  return std::visit(
      Overloaded{[&](const LoopsSchedule& own) { return loops_cycles(work, own, target); },
                 [&](const RowsSchedule& own) { return rows_cycles(work, own, target); },
                 [&](const DirectSchedule& own) {
                   return direct_cycles(work, own, setting) + packing_cycles(work, schedule, target);
                 },
                 [&](const StreamedSchedule& own) { return streamed_cycles(work, own, target); },
                 [&](const WinogradSchedule& own) {
                   return winograd_cycles(work, own, setting) + packing_cycles(work, schedule, target);
                 },
                 [&](const auto& /*of_a_gpu*/) { return gpu_cycles(work, schedule, setting); }},
      schedule.algorithm);
}

}  // namespace

double predicted_cycles(const Workload& work, const Schedule& schedule, const Setting& setting) {
  if (setting.random_ranking) {
    const Digest noise = digest_of(to_string(in_layouts(schedule, {}))).then(work.rows + work.depth);
    return work.operations * (1 + std::ldexp(static_cast<double>(noise.low), -64)) / setting.target.lanes;
  }
  if (const int threads = schedule.parallelism.threads; threads != 0 && threads < setting.target.threads) {
    Setting fewer = setting;
    fewer.target.threads = threads;
    return predicted_cycles(work, schedule, fewer);
  }
  const double cycles = algorithm_cycles(work, schedule, setting);
  return cycles + layout_cycles(cycles, work, schedule, setting.target);
}

double converting_cycles(const Products& products, const Target& target) {
  if (products.long_blocks == 0) return 0;
  return real(products.long_blocks) * cycles_to_scale_a_block +
         2 * real(products.depth) / target.lanes * cycles_to_convert_a_vector;
}

double conversion_cycles(const GroupTensor& tensor, const LayoutPair& layouts, const Target& target) {
  const Side side{.is_planar = effective_layout(tensor, channels_last) != usual_layout};
  const bool gathers = is_planar(side, layouts.reads) != is_planar(side, layouts.writes);
  const double each = 2 * element / l3_bytes_per_cycle + (gathers ? gather_cycles : 0);
  return barrier_cycles(target.threads) + real(hint_of(product(tensor.shape))) * each / target.threads;
}

void set_prefetching(Schedule& schedule, const Workload& work, const Setting& setting) {
  auto* blocking = schedule.find<GemmBlocking>();
  if (blocking == nullptr) return;
  const Target& target = setting.target;
  const Products products = products_of(work, schedule);
  // With one tile of rows the panels are one plain stream, which the processor prefetches well enough for
  // floats.
  const bool is_narrow = products.panels.bytes < element * products.multiplier.steps;
  const bool needs_help = work.rows > blocking->tile_rows || (work.rows == 1 && is_narrow);
  const double streamed_bytes =
      schedule.is<StreamedSchedule>() ? real(work.a_bytes) : products.weight_bytes();
  // Each group of a convolution starts on a panel of its own, which is too short for the processor to follow.
  blocking->prefetch_weights =
      needs_help && (work.is_grouped() || !fits(4 * streamed_bytes, target.l2_bytes)) ? 1 : 0;
  for (const Field flag :
       {field<&DirectSchedule::prefetch_results>, field<&StreamedSchedule::prefetch_results>}) {
    if (int* own = flag(schedule)) *own = fits(result_bytes(work) / target.threads, target.l2_bytes) ? 0 : 1;
  }
}

}  // namespace strop
