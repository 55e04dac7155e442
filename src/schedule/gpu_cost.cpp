#include <cmath>

#include "kernel/block_tile.h"
#include "schedule/gpu.h"

namespace strop {
namespace {

// One multiprocessor's limits, from NVIDIA's figures for the A100 and the H100.
constexpr double instructions_per_cycle = 128;  // of single threads
constexpr double resident_threads = 2048;
constexpr double resident_blocks = 32;
constexpr double resident_registers = 65536;
constexpr double line_bytes = 128;

// The rest were fitted to 9,500 timed schedules of 138 layers on an H100, and stand for every GPU. Among
// those schedules the model's choice is 8% slower than the fastest, on average. They are cycles unless they
// say.
constexpr double cycles_per_launch = 1400;
constexpr double cycles_per_block = 70;

// Of a Contract.
constexpr double first_fetch = 1800;
constexpr double fetch_latency = 330;
constexpr double tensor_products_per_cycle = 870;  // of halves; tf32 has half as many
constexpr double staged_bytes_per_cycle = 28;      // from L2
constexpr double partial_line_share = 0.19;        // of the time for what is left of a line
constexpr double cycles_per_instruction = 1.3;     // of a block that is alone
constexpr double cycles_to_meet = 300;             // for groups that add their sums
constexpr double cycles_per_part = 30;             // for blocks that do
constexpr double partial_sum_bytes_per_cycle = 17.5;

/// What a thread of a Contract spends, in instructions.
constexpr double per_block_of_depth = 24;
constexpr double per_copy = 0.7;
constexpr double per_padded_copy = 4;
constexpr double per_first_copy = 7;
constexpr double per_epilogue_operation = 4;
constexpr double per_partial_sum = 3.5;

// Of Maps and Reduces, for each element.
constexpr double per_streamed_element = 0.33;
constexpr double per_reused_element = 0.14;  // in a window
constexpr double per_element_of_a_row = 0.07;
constexpr double per_element_of_a_thread = 25;  // that waits for its loads
constexpr double per_score_of_a_thread = 400;   // through all stages of attention
constexpr double first_load = 470;
constexpr double all_stages_of_a_row = 1900;
/// With one buffer and more registers than this, ptxas spills dozens. Their cost is a guess.
constexpr int most_unbuffered_registers = 240;
constexpr double instructions_with_spills = 1.5;
constexpr int registers_of_a_map = 32;
constexpr int registers_of_a_reduce = 80;

double real(int64_t count) { return static_cast<double>(count); }
double parts(double whole, double size) { return std::ceil(whole / size); }

struct BlockWork {
  double count = 0;
  int threads = 1;
  int registers = registers_of_a_map;
  double shared_bytes = 0;
  double busy = 0;   ///< cycles for which it has its unit's pipes or bandwidth to itself
  double alone = 0;  ///< cycles from its start to its end, if those were no limit
};

/// Two limits overlap only in part, so they combine as the sides of a right triangle do.
double cycles_of(const BlockWork& block, const Target& target) {
  const double room = std::max(std::floor(std::min({resident_threads / block.threads, resident_blocks,
                                                    resident_registers / block.registers / block.threads,
                                                    real(target.gpu.value_or(Gpu()).shared_bytes) /
                                                        std::max(block.shared_bytes, 1.0)})),
                               1.0);
  const double of_a_unit = parts(block.count, target.threads);
  const auto wave = [&](double blocks) {
    return blocks > 0 ? std::hypot(blocks * block.busy, block.alone) : 0;
  };
  return cycles_per_launch + of_a_unit * cycles_per_block + std::floor(of_a_unit / room) * wave(room) +
         wave(std::fmod(of_a_unit, room));
}

/// Of a thread, for each step of its share of the depth.
double instructions_of_a_step(const Tiling& tiling) {
  if (tiling.products == GpuProducts::plain)
    return tiling.rows * tiling.vectors * gpu_lanes + real(tiling.rows) / gpu_lanes + tiling.vectors;
  const double loaded = tiling.rows / 2.0 + tiling.vectors;
  const double multiplied = tiling.rows / 2.0 * tiling.vectors;
  const bool is_split = tiling.products == GpuProducts::split;
  return (is_split ? 28 * loaded + 18 * multiplied : 6 * loaded + multiplied / 2) / tensor_side;
}

/// Of one tile, over `depth` steps.
BlockWork tile_work(const Tiling& tiling, double depth, bool is_padded, int epilogue_cost) {
  const BlockTile tile(tiling);
  const double results = real(int64_t{tile.rows} * tile.columns);
  const double run_bytes = tile.depth * tile.element_bytes;
  const double staged_bytes = (tile.rows + tile.columns) * run_bytes;
  const double copies = staged_bytes / widest_gpu_access / tile.threads;
  const bool spills = tile.buffers == 1 && registers_of(tiling) > most_unbuffered_registers;
  const double of_a_step = instructions_of_a_step(tiling) * (spills ? instructions_with_spills : 1);
  const double instructions = of_a_step * tile.depth / tile.groups +
                              copies * (is_padded ? per_padded_copy : per_copy) + per_block_of_depth;
  const double products = results * tile.depth * (tiling.products == GpuProducts::split ? 6 : 1);
  const double fetching = staged_bytes / staged_bytes_per_cycle *
                          (1 + partial_line_share * std::max(line_bytes / run_bytes - 1, 0.0));
  const double blocks = parts(depth, tile.depth);
  const bool has_groups = tile.groups > 1;
  const double at_the_ends =
      copies * std::min<double>(tile.buffers, blocks) * per_first_copy +
      results / tile.threads *
          (epilogue_cost * per_epilogue_operation + (has_groups ? tile.groups * per_partial_sum : 0));
  const double issuing = tile.threads / instructions_per_cycle;
  const double waits =
      std::max(blocks - tile.buffers, 0.0) * fetch_latency / std::max(tile.buffers - 1.0, 0.5);
  return {1,
          tile.threads,
          registers_of(tiling),
          real(tile.shared_bytes()),
          blocks * std::hypot(products / tensor_products_per_cycle, instructions * issuing, fetching) +
              at_the_ends * issuing,
          blocks * instructions * cycles_per_instruction + waits + at_the_ends +
              (has_groups ? cycles_to_meet : 0)};
}

double direct_cycles(const Workload& work, const GpuDirectSchedule& schedule, const Target& target) {
  const Tiling tiling = block_tiling(schedule, work.gpu_products);
  const BlockTile tile(tiling);
  const double share =
      parts(parts(real(work.depth), std::max(schedule.depth_parts, 1)), tile.depth) * tile.depth;
  const double sharers = std::max(parts(real(work.depth), share), 1.0);
  BlockWork block = tile_work(tiling, share, work.padded, sharers > 1 ? 0 : work.epilogue_cost);
  block.count = real(work.batch) * parts(real(work.rows), tile.rows) *
                parts(real(work.columns), tile.columns) * sharers;
  const double per_result = sharers * sizeof(float) / partial_sum_bytes_per_cycle +
                            work.epilogue_cost * per_epilogue_operation / instructions_per_cycle;
  const double adding_up = first_fetch + sharers * cycles_per_part +
                           real(work.batch * work.rows * work.columns) * per_result / target.threads;
  return first_fetch + cycles_of(block, target) + (sharers > 1 ? adding_up : 0);
}

/// Of blocks that take `rows` rows each, and keep their intermediate results in shared memory if those fit.
double rows_cycles(const Workload& work, BlockWork block, int rows, const Target& target) {
  constexpr double rows_in_scratch = 2;
  block.count = real(work.batch) * parts(real(work.rows), rows);
  block.alone += all_stages_of_a_row;
  const double scratch = rows_in_scratch * real(rows * work.columns) * sizeof(float);
  const bool is_shared = block.shared_bytes + scratch <= real(target.gpu.value_or(Gpu()).shared_bytes);
  (is_shared ? block.shared_bytes : block.busy) += is_shared ? scratch : 2 * scratch / staged_bytes_per_cycle;
  return cycles_of(block, target);
}

/// Its products count as sums over the keys, for heads of a usual size.
double attention_cycles(const Workload& work, const GpuTile& schedule, const Target& target) {
  constexpr double head = 64;
  const Tiling tiling = block_tiling(schedule, work.gpu_products);
  const BlockTile tile(tiling);
  const double keys = real(work.columns);
  const double tiles =
      work.multiply_adds / real(work.batch * work.rows) / head / keys * parts(head, tile.columns);
  BlockWork block = tile_work(tiling, keys, false, 0);
  const double scores = real(tile.rows * work.columns);
  block.busy = tiles * block.busy + scores * per_streamed_element;
  block.alone = tiles * block.alone + scores / tile.threads * per_score_of_a_thread;
  return rows_cycles(work, block, tile.rows, target);
}

/// Where a block has more threads than vectors of results, several share the terms of each.
double loops_cycles(const Workload& work, const GpuLoopsSchedule& schedule, const Target& target) {
  const double terms = real(work.terms);
  const double elements = real(work.points) * terms;
  const double grain =
      work.is_window ? terms * real(results_of_a_block(schedule.grain, work.terms)) : schedule.grain;
  const double count = std::max(parts(elements, grain), 1.0);
  const double threads = schedule.block_threads;
  const double vectors = std::max(real(work.points) / count / gpu_lanes, 1.0);
  const double sharers = std::max(std::min(std::floor(threads / vectors), terms / gpu_lanes), 1.0);
  const double each = elements / count;
  const double of_a_thread = std::max(each / threads, std::min(terms * gpu_lanes / sharers, each));
  return cycles_of({.count = count,
                    .threads = schedule.block_threads,
                    .registers = work.terms > 1 ? registers_of_a_reduce : registers_of_a_map,
                    .busy = each * (work.is_window ? per_reused_element : per_streamed_element),
                    .alone = first_load + of_a_thread * per_element_of_a_thread},
                   target);
}

}  // namespace

double gpu_cycles(const Workload& work, const Schedule& schedule, const Setting& setting) {
  const Target& target = setting.target;
  if (const auto* direct = schedule.find<GpuDirectSchedule>()) return direct_cycles(work, *direct, target);
  if (const auto* tile = schedule.find<GpuAttentionSchedule>()) return attention_cycles(work, *tile, target);
  if (const auto* rows = schedule.find<GpuRowsSchedule>()) {
    const double each = work.operations / real(work.batch) / parts(real(work.rows), rows->row_block);
    const BlockWork block{.threads = rows->block_threads,
                          .busy = each * per_element_of_a_row,
                          .alone = each / rows->block_threads * per_element_of_a_thread};
    return rows_cycles(work, block, rows->row_block, target);
  }
  return loops_cycles(work, schedule.as<GpuLoopsSchedule>(), target);
}

}  // namespace strop
