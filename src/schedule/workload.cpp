#include "schedule/workload.h"

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "base/text.h"
#include "ir/bounds.h"
#include "kernel/access.h"
#include "kernel/block_tile.h"
#include "kernel/convolution_3x3.h"
#include "kernel/in_place_panels.h"
#include "kernel/int16_scores.h"
#include "kernel/layout.h"

namespace strop {
namespace {

using Sizes = std::span<const int64_t>;

constexpr int narrowest_panel = 4;

int64_t points_at(const std::vector<Var>& axes, Sizes sizes) {
  return std::max<int64_t>(value_at(product(extents_of(axes)), sizes), 1);
}

void describe_sides(Workload& work, const Group& group) {
  for (int i = 0; i < length(group.tensors); ++i) {
    const GroupTensor& tensor = group.tensors[i];
    if (!tensor.has_channels()) continue;
    Side& side = follows_reads(group, i) ? work.read : work.written;
    side.elements += hint_of(product(tensor.shape));
    side.channels = hint_of(tensor.home.shape[tensor.channels.axis]);
    side.is_planar = side.is_planar || effective_layout(tensor, channels_last) != usual_layout;
  }
}

/// For integers, Winograd must be exact: its transforms have to fit in pairs of int16, and its sums in int32.
bool may_transform(const Group& group, const Convolution3x3& convolution) {
  const Contraction& sum = convolution.sum;
  if (is_float(sum.multiplier.sum)) return !group.shows_rounding;
  const std::vector<Scalar> loads = loads_in(sum.a);
  const Scalar left = unwidened(sum.a);
  const bool is_padded = pads_with_zeros(left);
  if (left->dtype != DType::int16 || (is_padded ? left->operands[0] : left)->op != Op::load) return false;
  // The factors are those of `whole_toom_cook`.
  const int64_t input = 4 * magnitude_of(group.tensors[loads.back()->tensor].bounds);
  const int64_t filter = 9 * magnitude_of(bounds_of(sum.b));
  const Sym& channels = convolution.channel.extent;
  return channels % 2 == 0 && std::max(input, filter) <= INT16_MAX &&
         input * filter * channels.constant() <= INT32_MAX;
}

void describe_contraction(Workload& work, const Group& group, const Contraction& sum, Sizes sizes) {
  const auto points_in = [&](const std::vector<Var>& axes) { return points_at(axes, sizes); };
  work.kind = Workload::Kind::contraction;
  work.batch = points_in(sum.batch);
  work.rows = points_in(sum.rows);
  if (!sum.rows.empty() && sum.rows.back().extent.is_constant()) work.line = points_in({sum.rows.back()});
  work.columns = points_in({sum.column});
  work.depth = points_in(sum.depth);
  work.taps = sum.depth.empty() ? 1 : work.depth / points_in({sum.depth.back()});
  for (const Scalar& access : loads_in(sum.a))
    work.a_bytes += value_at(product(group.tensors[access->tensor].shape), sizes) * size_of(access->dtype);
  work.a_bytes =
      std::min<int64_t>(work.a_bytes, work.batch * work.rows * work.depth * size_of(sum.multiplier.a));
  work.fixed_rows = product(extents_of(sum.rows)).is_constant();
  work.row_range = range_of(product(extents_of(sum.rows)));
  work.padded = unwidened(sum.a)->op == Op::when;
  work.b_is_constant = sum.b_is_constant;
  work.packs_once = sum.b_is_constant || (group.step != in_no_loop && !is_moved_by_sizes(sum.b));
  work.may_stream = may_stream(sum) && !work.packs_once;
  work.multiplier = sum.multiplier;
  work.panels = panel_cost(sum);
  work.fixed_point = as_fixed_point(sum, group.int16_block);
  work.result_size = size_of(group.tensors[group.result()].dtype);
  if (const auto convolution = as_convolution_3x3(sum); convolution && may_transform(group, *convolution)) {
    work.image = {{points_in({convolution->places[0]}), points_in({convolution->places[1]})},
                  points_in({convolution->channel}),
                  convolution->dilations,
                  convolution->is_line};
    work.is_weight_gradient = convolution->is_weight_gradient;
  }
}

Products winograd_products(const Workload& work, int64_t side) {
  constexpr int64_t taps = 9;
  const int64_t positions = (side + 2) * (side + 2);
  const Image image = work.image.value_or(Image());
  const auto [height, width] = image.sides;
  const auto tiles_along = [&](int axis) {
    const int64_t dilation = image.dilations.at(axis);
    return ceil_div(image.sides.at(axis), dilation * side * (image.is_line ? side : 1)) * dilation;
  };
  const int64_t images =
      std::max<int64_t>((work.is_weight_gradient ? work.depth : work.rows) / (height * width), 1);
  const int64_t tiles = images * tiles_along(0) * tiles_along(1);
  if (work.is_weight_gradient) {
    return {.count = positions,
            .rows = work.rows / taps,
            .depth = tiles,
            .columns = work.columns,
            .results = taps};
  }
  const Multiplier multiplier = multiplier_after_transform(work.multiplier);
  return {.count = positions,
          .rows = tiles,
          .depth = image.channels / multiplier.steps,
          .columns = work.columns,
          .results = side * side,
          .multiplier = multiplier};
}

}  // namespace

Products products_of(const Workload& work, const Schedule& schedule) {
  const auto* winograd = schedule.find<WinogradSchedule>();
  Products products = winograd != nullptr
                          ? winograd_products(work, winograd->winograd_tile)
                          : Products{.rows = work.rows, .depth = work.depth, .columns = work.columns};
  if (has_fixed_point(schedule) && work.fixed_point) {
    const auto& [multiplier, panels, long_block] = *work.fixed_point;
    products.long_blocks = long_block == 0 ? 0 : ceil_div(products.depth, long_block);
    products.depth = ceil_div(products.depth, 2);
    products.multiplier = multiplier;
    products.panels = panels;
    return products;
  }
  if (winograd != nullptr) return products;
  return {.rows = work.rows,
          .depth = work.taps * ceil_div(work.depth / work.taps, work.multiplier.steps),
          .columns = work.columns,
          .multiplier = work.multiplier,
          .panels = work.panels};
}

int Products::temporaries(int vectors, const Target& target) const {
  if (panels.parts > 1) return (panels.parts - 1) * vectors;
  if (multiplier.a == DType::uint8 && !target.has_vnni) return 2;  // products, and a vector of ones
  if (multiplier.kind != Multiplier::Kind::vpmaddwd || target.has_vnni) return 0;
  return target.is_arm() ? 2 + vectors : 1;  // for the products, and Arm's upper halves of the weights
}

Workload Workload::with_rows(int64_t count) const {
  Workload other = *this;
  other.rows = std::clamp(count, std::max<int64_t>(row_range.min, 1), std::max<int64_t>(row_range.max, 1));
  other.a_bytes = std::max<int64_t>(a_bytes / rows, 1) * other.rows;
  other.operations *= static_cast<double>(other.rows) / static_cast<double>(rows);
  return other;
}

int64_t value_at(const Sym& e, Sizes sizes) {
  if (sizes.empty()) return hint_of(e);
  return evaluate(e,
                  [&](const Var& size) { return size.kind == VarKind::size ? sizes[size.id] : size.hint; });
}

std::string precision_of(const Group& group, const Workload& work, const Schedule& schedule) {
  if (group.int16_block != 0 && products_of(work, schedule).long_blocks > 0) return "int16";
  const Scalar& term = group.stages[0].term;
  const auto is_code = [](const Scalar& factor) { return fits(unwidened(factor), DType::int16); };
  if (term && term->op == Op::mul && std::ranges::all_of(term->operands, is_code)) return "int8";
  if (work.multiplier.steps > 1) return "bf16";
  const auto bits = static_cast<unsigned>(8 * work.panels.bytes);
  return bits < 32 ? fmt::format("{}-bit weights", std::bit_floor(bits)) : "";
}

std::string kind_of(const Group& group, const Workload& work) {
  const auto kind_of_part = [](const PipelinePart& part) {
    return kind_of(part.group, workload_of(part.group));
  };
  if (!group.parts.empty()) return join(group.parts, kind_of_part, " + ");
  switch (work.kind) {
    case Workload::Kind::contraction:
      return fmt::format("contract {}x{}x{}", work.batch * work.rows, work.depth, work.columns);
    case Workload::Kind::rows:
      return fmt::format("{} in {} stages", work.has_contraction ? "attention" : "rows", group.stages.size());
    default: return std::string(name_of(group.stages.back().kind()));
  }
}

Workload workload_of(const Group& group, Sizes sizes) {
  const auto points_in = [&](const std::vector<Var>& axes) { return points_at(axes, sizes); };
  Workload work;
  describe_sides(work, group);
  std::optional<Contraction> sum;
  for (const Stage& stage : group.stages) {
    sum = as_contraction(stage, group.constants());
    if (sum && !std::exchange(work.has_contraction, true)) {
      work.gpu_products = products_for(*sum);
      if (group.int16_block != 0 && suits_int16_scores(*sum) &&
          !lies_in_panels(group, stage, narrowest_panel))
        work.fixed_point = {
            int16_pairs, {}, long_block_size(sum->depth[0].extent.constant(), group.int16_block)};
    }
    if (sum && sum->multiplier.is_wide()) work.multiplier = sum->multiplier;
    const bool multiplies = stage.term && stage.term->op == Op::mul;
    work.points = points_in(stage.axes);
    work.terms = std::max<int64_t>(value_at(terms_of(stage), sizes), 1);
    const double steps = static_cast<double>(work.points) * static_cast<double>(work.terms);
    work.operations += (multiplies ? 2 : 1) * steps;
    const auto is_summed = [&](const Scalar& factor) { return uses_any(factor, stage.reduced); };
    if (multiplies && stage.term->operands[0] != stage.term->operands[1] &&
        (sum || std::ranges::all_of(stage.term->operands, is_summed)))
      work.multiply_adds += steps;
  }
  if (group.works_by_rows()) {
    const std::vector<Var>& axes = group.stages.back().axes;
    work.kind = Workload::Kind::rows;
    work.batch = points_in({axes.begin(), axes.end() - 2});
    work.rows = points_in({axes.end()[-2]});
    work.fixed_rows = axes.end()[-2].extent.is_constant();
    work.row_range = range_of(axes.end()[-2].extent);
    for (const Stage& stage : group.stages)
      work.columns = std::max(work.columns, points_in({stage.axes.back()}));
  } else if (sum) {
    describe_contraction(work, group, *sum, sizes);
  } else {
    work.is_window = is_window(group.stages.back());
  }
  work.epilogue_cost = cost_of(group.stages.back().stores[0].value);
  for (int i = 0; i + 1 < length(group.parts); ++i) {
    const Workload part = workload_of(group.parts[i].group, sizes);
    work.operations += part.operations;
    work.multiply_adds += part.multiply_adds;
  }
  return work;
}

}  // namespace strop
