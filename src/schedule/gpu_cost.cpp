#include <cmath>

#include "kernel/block_tile.h"
#include "schedule/gpu.h"

namespace strop {
namespace {

// One multiprocessor's limits, from NVIDIA's figures for the A100 and the H100, and estimates. None has been
// measured. They stand for every GPU.
constexpr double instructions_per_cycle = 128;      // of single threads, be they multiply-adds or any other
constexpr double tensor_products_per_cycle = 1280;  // of halves; tf32 has half as many
constexpr double shared_bytes_per_cycle = 128;
constexpr double memory_bytes_per_cycle = 32;  // from L2
constexpr double resident_threads = 2048;
constexpr double resident_blocks = 32;
constexpr double resident_registers = 65536;
constexpr double threads_to_fill_pipes = 256;
constexpr double memory_latency = 600;
constexpr double cycles_per_barrier = 40;
constexpr double cycles_per_launch = 2000;
constexpr double instructions_to_stage = 3;  // for each element
constexpr double loads_in_flight = 32;       // elements of one thread
constexpr int registers_without_tiles = 40;

double real(int64_t count) { return static_cast<double>(count); }
double parts(double whole, double size) { return std::ceil(whole / size); }

struct BlockWork {
  double count = 0;
  int threads = 1;
  int registers = registers_without_tiles;
  double shared_bytes = 0;
  double busy = 0;     ///< cycles for which it has its unit's pipes or bandwidth to itself
  double waiting = 0;  ///< cycles that other blocks on the unit can hide
};

double cycles_of(const BlockWork& block, const Target& target) {
  const double room =
      std::min({resident_threads / block.threads, resident_blocks,
                resident_registers / block.registers / block.threads,
                real(target.gpu.value_or(Gpu()).shared_bytes) / std::max(block.shared_bytes, 1.0)});
  const double of_a_unit = parts(block.count, target.threads);
  const double alone =
      block.busy * std::max(std::sqrt(threads_to_fill_pipes / block.threads), 1.0) + block.waiting;
  return cycles_per_launch +
         std::max(of_a_unit * block.busy, parts(of_a_unit, std::max(std::floor(room), 1.0)) * alone) +
         block.waiting / 4;  // the last blocks have no others to hide theirs
}

/// Of a thread, as counted in compiled kernels. Splitting takes ten for each load, and the product of two
/// squares then has twelve parts and eight additions.
double instructions_of_a_step(const Tiling& tiling) {
  const double sums = tiling.rows * tiling.vectors;
  if (tiling.products == GpuProducts::plain)
    return sums * gpu_lanes + real(tiling.rows) / gpu_lanes + tiling.vectors;
  const double loads = tiling.rows + 2 * tiling.vectors;
  return (tiling.products == GpuProducts::split ? 11 * loads + 10 * sums : 2 * loads + sums) / tensor_side;
}

/// Of one tile, over `depth` steps.
BlockWork tile_work(const Tiling& tiling, double depth) {
  const BlockTile tile(tiling);
  const bool is_split = tiling.products == GpuProducts::split;
  const double products = real(int64_t{tile.rows} * tile.columns);
  const double staged = tile.rows + tile.columns;
  const double read = real(int64_t{tile.threads} / tile.groups * (tiling.rows + tiling.vectors * gpu_lanes));
  // A warp's threads share what they read, but for tensor cores each reads its own part.
  const double shared_bytes = tile.has_tensor_cores ? read * tile.element_bytes / 4 : read * 2;
  const double instructions =
      real(tile.threads / tile.groups) * instructions_of_a_step(tiling) + staged * instructions_to_stage;
  const double step = std::max(
      {instructions / instructions_per_cycle, products * (is_split ? 6 : 1) / tensor_products_per_cycle,
       shared_bytes / shared_bytes_per_cycle, staged * tile.element_bytes / memory_bytes_per_cycle});
  const double blocks = parts(depth, tile.depth);
  const double busy = step * tile.depth;
  const double wait =
      std::max(memory_latency / tile.buffers - busy * (tile.buffers - 1), 0.0) + 2 * cycles_per_barrier;
  return {1,
          tile.threads,
          registers_of(tiling),
          real(tile.shared_bytes()),
          blocks * busy + products * sizeof(float) *
                              (1 / memory_bytes_per_cycle + 2 * (tile.groups - 1) / shared_bytes_per_cycle),
          blocks * wait + 2 * memory_latency};
}

BlockWork streaming_work(double elements, double per_block, int threads) {
  const double count = parts(elements, per_block);
  const double each = elements / std::max(count, 1.0);
  return {.count = count,
          .threads = threads,
          .busy = each * sizeof(float) / memory_bytes_per_cycle + cycles_per_barrier,
          .waiting = memory_latency * (1 + each / threads / loads_in_flight)};
}

double direct_cycles(const Workload& work, const GpuDirectSchedule& schedule, const Target& target) {
  const Tiling tiling = block_tiling(schedule, work.gpu_products);
  const BlockTile tile(tiling);
  const double sharers = std::max(schedule.depth_parts, 1);
  BlockWork block = tile_work(tiling, real(work.depth) / sharers);
  block.count = real(work.batch) * parts(real(work.rows), tile.rows) *
                parts(real(work.columns), tile.columns) * sharers;
  const double partial_sums = real(work.batch * work.rows * work.columns) * sharers;
  const BlockWork finish = streaming_work(partial_sums, threads_to_fill_pipes * gpu_lanes * sharers,
                                          static_cast<int>(threads_to_fill_pipes));
  return cycles_of(block, target) + (sharers > 1 ? cycles_of(finish, target) : 0);
}

/// Of blocks that take `rows` rows each, and keep their intermediate results in shared memory if those fit.
double rows_cycles(const Workload& work, BlockWork block, int rows, const Target& target) {
  constexpr double rows_in_scratch = 2;
  block.count = real(work.batch) * parts(real(work.rows), rows);
  const double scratch = rows_in_scratch * real(rows * work.columns) * sizeof(float);
  const bool is_shared = block.shared_bytes + scratch <= real(target.gpu.value_or(Gpu()).shared_bytes);
  (is_shared ? block.shared_bytes : block.busy) += is_shared ? scratch : 2 * scratch / memory_bytes_per_cycle;
  return cycles_of(block, target);
}

/// Its products count as square tiles of a usual head's depth.
double attention_cycles(const Workload& work, const GpuTile& schedule, const Target& target) {
  constexpr double head = 64;
  const Tiling tiling = block_tiling(schedule, work.gpu_products);
  const BlockTile tile(tiling);
  const double tiles =
      work.multiply_adds / real(work.batch * work.rows) / head / head * parts(head, tile.columns);
  BlockWork block = tile_work(tiling, head);
  block.busy *= tiles;
  block.waiting *= tiles;
  return rows_cycles(work, block, tile.rows, target);
}

}  // namespace

double gpu_cycles(const Workload& work, const Schedule& schedule, const Setting& setting) {
  const Target& target = setting.target;
  if (const auto* direct = schedule.find<GpuDirectSchedule>()) return direct_cycles(work, *direct, target);
  if (const auto* tile = schedule.find<GpuAttentionSchedule>()) return attention_cycles(work, *tile, target);
  if (const auto* rows = schedule.find<GpuRowsSchedule>()) {
    const double blocks = real(work.batch) * parts(real(work.rows), rows->row_block);
    return rows_cycles(work, streaming_work(work.operations, work.operations / blocks, rows->block_threads),
                       rows->row_block, target);
  }
  const auto& loops = schedule.as<GpuLoopsSchedule>();
  return cycles_of(streaming_work(real(work.points * work.terms), loops.grain, loops.block_threads), target);
}

}  // namespace strop
