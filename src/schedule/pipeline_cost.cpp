#include "schedule/pipeline_cost.h"

#include <cmath>

#include "schedule/cost.h"
#include "schedule/machine.h"
#include "schedule/task.h"
#include "schedule/traffic.h"

namespace strop {
namespace {

// Estimates, checked against profiles of MobileNetV2, EfficientNet-B0, ResNet-50 and VGG-16 on Zen 5.
constexpr double microkernel_efficiency = 0.9;
constexpr double winograd_efficiency = 0.65;  // with its transforms
constexpr double cycles_per_part = 250;       // for each tile
constexpr double last_tile_share = 0.05;      // that the other threads wait for
constexpr double narrow_panel = 0.15;         // added where a slab has columns for one vector only
constexpr double repeated_transform = 0.25;   // added where each slab transforms Winograd's input again

// The share of a round trip to L3 that is exposed: for a tensor that outgrows L2; for one that does not, but
// changes cores at the edges of its bands; and for one that goes from slabs to bands, and so from core to
// core.
constexpr double exposed_spill = 0.6;
constexpr double exposed_edges = 0.15;
constexpr double exposed_slabs = 0.7;

/// The share of L2 that a tile's intermediate results and weights may fill.
constexpr double tile_share = 0.4;

double round_trip(double bytes) { return 2 * bytes / l3_bytes_per_cycle; }

double share_of(const Span& span, const Sym& whole, int64_t multiple) {
  return real(round_up(span.extent.constant(), span.is_cut ? multiple : 1)) /
         real(std::max<int64_t>(hint_of(whole), 1));
}

/// How much of a group one tile has.
struct Shares {
  Shares(const PartCost& part, const AccessPattern& pattern, const Box& box, const Target& target) {
    const bool has_channels = !pattern.order.empty() && !pattern.group->works_by_rows();
    const int inner = part.column >= 0 ? part.column : (has_channels ? pattern.order.back() : -1);
    for (int axis = 0; axis < length(box); ++axis) {
      const bool is_batch = axis == 0 && box[axis].extent == 1;
      work *= share_of(box[axis], pattern.extents[axis],
                       axis == inner ? target.lanes : (is_batch ? 1 : part.tile_side));
      result *= share_of(box[axis], pattern.extents[axis], 1);
    }
    if (inner < 0 || !box[inner].is_cut) return;
    channels = share_of(box[inner], pattern.extents[inner], 1);
    if (part.column >= 0 && box[inner].extent.constant() <= target.lanes) work *= 1 + narrow_panel;
    if (part.tile_side > 1) work *= 1 + repeated_transform;
  }

  double work = 1;  // with what whole vectors and Winograd's tiles waste
  double result = 1;
  double channels = 1;
};

}  // namespace

PartCost::PartCost(const Group& group, const Workload& work, const Schedule& schedule, const Target& target)
    : weight_bytes(real(traffic_of(group, schedule, {}).weights)) {
  const GroupTensor& result = group.tensors[group.result()];
  result_bytes = real(hint_of(product(result.shape)) * size_of(result.dtype));
  double efficiency = work.multiply_adds > 0 ? microkernel_efficiency : 1.0 / 2;  // an FMA counts as two
  if (const auto* winograd = schedule.find<WinogradSchedule>()) {
    efficiency = winograd_efficiency;
    tile_side = winograd->winograd_tile;
  }
  if (const auto sum = as_contraction(group.stages[0], group.constants())) column = sum->column.id;
  const Products products = products_of(work, schedule);
  converting = real(products.count * products.rows) / real(tile_side > 1 ? 1 : work.taps) *
               converting_cycles(products, target);
  efficiency *= products.multiplier.rate_on(target) / products.multiplier.steps;
  cycles = converting + (executed_operations(work, schedule) / 2 / efficiency +
                         real(work.points) * (work.epilogue_cost + 1) / 2) /
                            multiplies_per_cycle / target.lanes;
}

double cycles_apart(std::span<const PartCost> parts, const Target& target) {
  const bool is_shared = target.threads > 1;
  double cycles = 0;
  for (const PartCost& part : parts) {
    cycles += part.cycles / target.threads * (1 + last_work_item_share);
    if (&part == &parts.back()) break;
    const double bytes = part.result_bytes / target.threads;
    const double spilt = std::clamp(3 * bytes / real(target.l2_bytes) - 1, 0.0, 1.0);
    cycles += round_trip(bytes) * std::lerp(is_shared ? exposed_edges : 0, exposed_spill, spilt) +
              (is_shared ? barrier_cycles(target.threads) : 0);
  }
  return cycles;
}

double cycles_in_tiles(std::span<const PartCost> parts, std::span<const AccessPattern> patterns,
                       const std::vector<bool>& is_stored, const Tiles& tiles, const Setting& setting) {
  const Target& target = setting.target;
  const Sym all = product(extents_of(tiles.axes));
  const double count = real(hint_of(all));
  const double fewest =
      real(std::max<int64_t>(range_of(all).min, 1));  // a dynamic batch may be 1, whatever the example's was
  double tile = 0;
  double scratch = 0;
  double weights = 0;         // of one tile
  double shared_weights = 0;  // those of them that every tile reads
  for (size_t i = 0; i < parts.size(); ++i) {
    const PartCost& part = parts[i];
    const Shares shares(part, patterns[i], tiles.regions[i].axes, target);
    const bool has_slab = shares.channels < 1;
    const bool is_last = i + 1 == parts.size();
    tile += (part.cycles + part.converting * (1 / shares.channels - 1)) * shares.work + cycles_per_part;
    weights += part.weight_bytes * shares.channels;
    shared_weights += has_slab ? 0 : part.weight_bytes;
    scratch += is_last ? 0 : part.result_bytes * shares.result;
    const bool meets_memory = is_last || is_stored[i] || (i == 0 && part.column < 0);
    const bool keeps_bands = count * shares.channels >= target.threads;
    if (has_slab && meets_memory)
      tile += round_trip(part.result_bytes * shares.result) * (keeps_bands ? exposed_edges : exposed_slabs);
  }
  const double spilt = std::clamp((scratch + weights) / real(target.l2_bytes) / tile_share - 1, 0.0, 1.0);
  tile += weights * std::lerp(exposed_l2 / l2_bytes_per_cycle, exposed_l3 / l3_bytes_per_cycle, spilt) +
          round_trip(scratch) * exposed_spill * spilt;
  // Apart, the threads could have shared out the weights' way from memory.
  const double fetching = shared_weights * (1 - 1.0 / target.threads) * exposed_memory /
                          (setting.cold_weights ? memory_bytes_per_cycle : l3_bytes_per_cycle);
  const auto rounds_per_tile = [&](double some) { return std::ceil(some / target.threads) / some; };
  const double rounds =
      count * std::max(rounds_per_tile(count), rounds_per_tile(fewest)) * (1 + last_work_item_share / 2);
  return tile * (rounds + (target.threads > 1 ? last_tile_share : 0)) + fetching;
}

Schedule nested_schedule(const Group& whole, const Group& region, const Schedule& own, Setting setting) {
  setting.target.threads = 1;
  setting.random_ranking = false;
  const Workload work = workload_of(region);
  Space space(work, setting, Breadth::likely);
  space.fix_algorithm(own.algorithm);
  if (own.is<LoopsSchedule>() && space.nearest(own).is<LoopsSchedule>()) {
    LoopsSchedule loops = own.as<LoopsSchedule>();
    loops.grain = 0;
    return {loops};
  }
  const bool has_all_columns = work.columns == workload_of(whole).columns;
  for (const Field each : packing_fields) {
    const bool is_kept = has_all_columns || each == field<&WinogradSchedule::winograd_tile>;
    if (is_kept && value_of(each, own) != 0) space.fix(each, value_of(each, own));
  }
  space.fix(field<&WinogradSchedule::shared_transform>, 0);
  std::vector<Schedule> schedules = space.all();
  const GroupTensor& result = region.tensors[region.result()];
  for (Schedule& schedule : schedules) {
    if (int* flag = field<&GemmBlocking::prefetch_weights>(schedule))
      *flag = value_of(field<&GemmBlocking::prefetch_weights>, own);
    if (int* flag = field<&DirectSchedule::prefetch_results>(schedule);
        flag != nullptr && result.home.shape == result.shape)
      *flag = value_of(field<&DirectSchedule::prefetch_results>, own);
  }
  return std::ranges::min(schedules, {},
                          [&](const Schedule& each) { return predicted_cycles(work, each, setting); });
}

}  // namespace strop
