#include <utility>

#include "kernel/access.h"
#include "kernel/borders.h"

namespace strop {
namespace {

// These five decide whether a long reduction is split into blocks, and how.

/// More rows than this are more streams than the processor prefetches.
constexpr int64_t rows_read_together = 16;
constexpr int64_t terms_of_a_work_item = 1 << 14;
/// A GPU's threads share this many in less time than a second kernel takes.
constexpr int64_t terms_of_a_block = 1 << 12;
constexpr int64_t fewest_blocks = 4;
/// With this many results for each thread, there is enough to share without a split.
constexpr int64_t work_items_of_a_thread = 8;

/// A window's row of results is cut only if it is longer than twice this and there are few rows, since its
/// neighbours share loads. So is the axis that a transpose reads along.
constexpr int64_t window_run = 64;

/// With fewer, a kernel for each piece of a stage would cost more in barriers than it saves.
constexpr int64_t fewest_points_to_split = 1 << 15;
constexpr int64_t long_piece = 32;

/// Whether all that the stage reads, writes and tests moves by a fixed step along `axis`.
bool is_linear_in(const Stage& stage, const Var& axis) {
  bool linear = true;
  const auto check = [&](const std::vector<Sym>& expressions) {
    for (const Sym& e : expressions) linear = linear && stride_of(e, axis).has_value();
  };
  const auto check_node = [&](const Scalar& x) { check(x->indices); };
  visit(stage.term, check_node);
  for (const Scalar& sibling : stage.siblings) visit(sibling, check_node);
  for (const Store& store : stage.stores) {
    check(store.indices);
    check(store.conditions);
    visit(store.value, check_node);
    for (const Scalar& lookup : store.lookups) visit(lookup, check_node);
  }
  return linear;
}

/// The stage's axes in the order of the result's memory, without those of extent 1.
std::vector<Var> axes_in_memory_order(const Stage& stage) {
  std::vector<Var> axes = long_axes(stage.axes);
  const auto position = [&](const Var& axis) {
    return std::pair(typical_stride(stage.stores[0].indices[0], axis), hint_of(axis.extent) > 1);
  };
  std::ranges::stable_sort(axes, std::greater(), position);
  return axes;
}

/// The floats in a cache line of the result, which work items should not share. A GPU's lines are shorter,
/// and matter only if the stage reads along the same axis.
int64_t line_of(const Stage& stage, const Target& target) {
  if (!target.gpu) return 16;
  return stage.term && axis_across(stage, target.lanes) ? 1 : 8;
}

/// For each axis, how much of it one work item takes, or 0 for all. From the inside out, axes stay whole
/// until a work item has `elements` points of work. That one is cut, and the rest are parallel.
std::vector<int64_t> block_sizes(const Stage& stage, int64_t elements, const Target& target) {
  const int rank = length(stage.axes);
  std::vector<int64_t> sizes(rank, elements > 0 ? 1 : 0);
  int64_t work = std::max<int64_t>(hint_of(terms_of(stage)), 1) * length(stage.stores);
  int window = sliding_tap(stage) && !target.gpu ? rank - 2 : -1;
  if (const std::optional<Var> turned = transposed_axis(stage, target.lanes))
    window = static_cast<int>(std::ranges::find(stage.axes, *turned) - stage.axes.begin());
  if (window >= 0) {
    const Sym& extent = stage.axes[window].extent;
    const int64_t lines = hint_of(product(extents_of({stage.axes.begin(), stage.axes.begin() + window})));
    const bool stays_whole = never_negative(2 * window_run - extent) ||
                             (stage.term && lines >= work_items_of_a_thread * target.threads);
    sizes[window] = stays_whole ? 0 : window_run;
    work *= std::clamp<int64_t>(hint_of(extent), 1, stays_whole ? INT32_MAX : window_run);
  }
  for (int i = rank - 1; i >= 0 && elements > 0; --i) {
    if (i == window) continue;
    const int64_t extent = std::max<int64_t>(hint_of(stage.axes[i].extent), 1);
    if (work * extent < elements && i > 0) {
      work *= extent;
      sizes[i] = 0;
      continue;
    }
    const int64_t whole_lines = i == rank - 1 ? line_of(stage, target) : 1;
    const int64_t wanted = ceil_div(elements, work);
    sizes[i] = round_up(wanted < extent ? ceil_div(extent, ceil_div(extent, wanted)) : wanted, whole_lines);
    break;
  }
  return sizes;
}

/// A short reduced axis that lies innermost in memory, just inside an axis of the result, as a group's
/// channels do in a channels-last group norm. It would fill vectors badly, but with that axis it makes a long
/// run.
std::optional<Var> short_inner_run(const Stage& stage, int lanes) {
  constexpr int64_t most_vectors = 4;
  const std::vector<Scalar> loads = loads_in(stage.term);
  if (loads.empty() || stage.axes.empty()) return std::nullopt;
  const Sym& offset = loads[0]->indices[0];
  for (const Var& axis : long_axes(stage.reduced)) {
    const int64_t extent = axis.extent.constant();
    if (axis.extent.is_constant() && extent < most_vectors * lanes && stride_of(offset, axis) == 1 &&
        stride_of(offset, stage.axes.back()) == extent &&
        hint_of(terms_of(stage)) >= extent * fewest_blocks * rows_read_together)
      return axis;
  }
  return std::nullopt;
}

/// A Reduce like `stage`, but without its stores.
Stage sums_of(const Stage& stage) {
  return {.axes = stage.axes,
          .reduced = stage.reduced,
          .combine = stage.combine,
          .term = stage.term,
          .siblings = stage.siblings};
}

/// Has `partial` store each of its results in a new buffer over `axes`, and makes those the terms of `stage`,
/// which reads them at `read_at`.
void pass_results(KernelBuilder& builder, Stage& partial, const std::vector<Var>& axes, Stage& stage,
                  const Substitution& read_at) {
  const Sym offset = flatten(as_indices(axes), extents_of(axes));
  const DType dtype = stage.term->dtype;
  for (int i = 0; i <= length(stage.siblings); ++i) {
    const int buffer = builder.add_buffer(Storage::shared, product(extents_of(axes)), dtype);
    partial.stores.push_back({buffer, {offset}, accumulator(dtype)});
    (i == 0 ? stage.term : stage.siblings[i - 1]) = load(buffer, dtype, {substitute(offset, read_at)});
  }
}

}  // namespace

Stage KernelBuilder::with_packed_weights(Stage stage) {
  const std::vector<bool> constants = group.constants();
  if (group.prepares || !stage.term || !stage.siblings.empty() || stage.term->op != Op::mul ||
      stage.term->dtype != DType::float32 || stage.order != Order::at_end ||
      as_contraction(stage, constants)) {
    return stage;
  }
  const int side = is_constant(stage.term->operands[1], constants) ? 1 : 0;
  const Scalar weight = stage.term->operands[side];
  std::vector<Var> axes = axes_in_memory_order(stage);
  if (!is_constant(weight, constants) || axes.empty() || !uses(weight, axes.back())) return stage;
  axes.insert(axes.end() - 1, stage.reduced.begin(), stage.reduced.end());
  std::erase_if(axes, [&](const Var& axis) { return !uses(weight, axis); });
  // A sum that runs along the memory of both its factors needs no help.
  const auto is_contiguous = [&](const Var& axis) {
    return std::ranges::all_of(loads_in(stage.term),
                               [&](const Scalar& x) { return stride_of(x->indices[0], axis) == 1; });
  };
  if (uses_sizes(extents_of(axes)) || std::ranges::any_of(axes, is_contiguous)) return stage;

  const Sym offset = flatten(as_indices(axes), extents_of(axes));
  const int buffer = add_buffer(Storage::packed, product(extents_of(axes)));
  add_loops({.axes = axes, .stores = {{buffer, {offset}, weight}}}, default_grain, true);
  stage.term = stage.term->operands[1 - side] * load(buffer, DType::float32, {offset});
  return stage;
}

Stage KernelBuilder::with_merged_axes(Stage stage) {
  stage.axes = axes_in_memory_order(stage);
  for (int i = length(stage.axes) - 1; i > 0 && length(stage.stores) <= most_results; --i) {
    const std::vector<Var> pair{stage.axes[i - 1], stage.axes[i]};
    const Var merged = local(product(extents_of(pair)));
    Stage joined = substitute(stage, pair_up(pair, unflatten(merged, extents_of(pair))));
    if (!is_linear_in(joined, merged)) continue;
    joined.axes[i - 1] = merged;
    joined.axes.erase(joined.axes.begin() + i);
    stage = std::move(joined);
  }
  return stage;
}

/// Where there is a `short_inner_run`, a kernel of its own reduces the other axes, and the stage that is
/// returned the run.
Stage KernelBuilder::with_run_reduced_last(Stage stage) {
  const bool may_split = stage.kind() == StageKind::reduce && !segment_length(stage) && !sliding_tap(stage) &&
                         widened(stage.term->dtype) == stage.term->dtype;
  const std::optional<Var> run = may_split ? short_inner_run(stage, target.lanes) : std::nullopt;
  if (!run) return stage;
  Stage partial = sums_of(stage);
  std::erase(partial.reduced, *run);
  const std::vector<Var> pair{stage.axes.back(), *run};
  partial.axes.back() = local(product(extents_of(pair)));
  pass_results(*this, partial, partial.axes, stage,
               {{partial.axes.back(), flatten(as_indices(pair), extents_of(pair))}});
  const Substitution joined = pair_up(pair, unflatten(partial.axes.back(), extents_of(pair)));
  add_loops(substitute(std::move(partial), joined), default_grain, group.prepares);
  stage.reduced = {*run};
  return stage;
}

/// Sums blocks of a long reduction in a kernel of their own, and returns the stage that combines those. Where
/// vectors run along the result, memory is then read in order and not in columns. Otherwise it gives the
/// threads enough to share.
Stage KernelBuilder::with_partial_results(Stage stage, bool prepares, int split) {
  if (split == 1 || !stage.term || stage.order != Order::at_end || segment_length(stage) ||
      widened(stage.term->dtype) != stage.term->dtype)
    return stage;
  const int64_t points = std::max<int64_t>(hint_of(product(extents_of(stage.axes))), 1);
  const int64_t terms = hint_of(terms_of(stage));
  const bool across = axis_across(stage, target.lanes).has_value();
  // The blocks' results must be a fraction of some tensor, so blocks grow where windows or broadcasts read
  // each element several times.
  const std::vector<Scalar> loads = loads_in(stage.term);
  int64_t largest = 1;
  for (const Scalar& access : loads)
    largest = std::max(largest, hint_of(result.buffers[access->tensor].elements));
  const int64_t uses_of_each = std::max<int64_t>(terms / std::max<int64_t>(largest / points, 1), 1);
  const bool is_on_gpu = target.gpu && !prepares;
  if (is_on_gpu && terms <= terms_of_a_block) return stage;
  const int64_t of_a_work_item = is_on_gpu ? terms_of_a_block : terms_of_a_work_item;
  const int64_t by_rule =
      across ? of_a_work_item : std::max(rows_read_together * uses_of_each, of_a_work_item / points);
  const bool pays = terms / fewest_blocks >= by_rule &&
                    (!across || points < work_items_of_a_thread * target.threads) &&
                    (!sliding_tap(stage) || terms >= points);
  const int64_t wanted = split == 0 ? by_rule : ceil_div(terms, split);
  if (split == 0 ? !pays : wanted >= terms) return stage;

  std::ranges::stable_sort(stage.reduced, std::greater(), [&](const Var& axis) {
    return loads.empty() ? 0 : typical_stride(loads[0]->indices[0], axis);
  });
  Stage partial = sums_of(stage);
  partial.vectorization = stage.vectorization;
  std::vector<Var> blocks;
  for (int64_t inner = terms; Var & axis : partial.reduced) {
    if (inner <= wanted) break;
    inner /= hint_of(axis.extent);
    const Blocks parts = cut(axis.extent, ceil_div(wanted, inner), VarKind::work_item);
    change_expressions(partial, [&](const Scalar& x) { return substitute(x, {{axis, parts.position}}); });
    blocks.push_back(parts.block);
    axis = parts.inner;
  }
  std::vector<Var> all = blocks;
  all.insert(all.end(), stage.axes.begin(), stage.axes.end());
  const Var block = local(product(extents_of(blocks)));
  pass_results(*this, partial, all, stage, pair_up(blocks, unflatten(block, extents_of(blocks))));
  add_work_items(std::move(partial), blocks, is_on_gpu ? of_a_work_item : fewest_blocks * of_a_work_item,
                 prepares);

  stage.reduced = {block};
  stage.vectorization.axis = contiguous_axis;
  return with_partial_results(std::move(stage), prepares, 0);
}

void KernelBuilder::add_loops(Stage stage, int64_t elements, bool prepares, int split) {
  add_work_items(with_partial_results(with_merged_axes(std::move(stage)), prepares, split), {}, elements,
                 prepares);
}

void KernelBuilder::add_split_loops(Stage stage, int64_t elements, int split) {
  stage = with_merged_axes(with_unflattened_terms(*this, std::move(stage)));
  stage = with_run_reduced_last(with_unflattened_axes(*this, with_unrolled_choice(std::move(stage))));
  stage = with_partial_results(std::move(stage), false, split);
  add_pieces(split_into_phases(*this, group.prepares ? stage : with_spread_tables(*this, stage)), elements);
}

/// An axis that work items share out is split into kernels, and one that each has whole into stages. A piece
/// that transposes needs work items of its own shape.
void KernelBuilder::add_pieces(const Stage& stage, int64_t elements) {
  const std::vector<int64_t> sizes = block_sizes(stage, elements, target);
  const bool is_large = hint_of(product(extents_of(stage.axes))) >= fewest_points_to_split;
  for (size_t i = 0; i < sizes.size() && is_large; ++i) {
    const bool is_whole = sizes[i] == 0 || never_negative(sizes[i] - stage.axes[i].extent);
    if (is_whole && i + 1 < sizes.size()) continue;
    const std::vector<Stage> pieces = split_at_borders(*this, stage, stage.axes[i]);
    const auto transposes = [&](const Stage& piece) {
      return transposed_axis(piece, target.lanes).has_value();
    };
    if (pieces.size() == 1 || (is_whole && std::ranges::none_of(pieces, transposes))) continue;
    for (Stage piece : pieces) {
      piece.axes = long_axes(piece.axes);
      add_pieces(piece, elements);
    }
    return;
  }
  add_work_items(stage, {}, elements, false);
  std::vector<Stage>& stages = result.kernels.back().stages;
  const Stage whole = stages[0];
  for (auto axis = whole.axes.begin(); axis != whole.axes.end() && stages.size() == 1; ++axis) {
    stages = split_at_borders(*this, whole, *axis);
    // A long row is finished before the next, so that memory is written in order.
    if (stages.size() == 1 || whole.term || hint_of(axis->extent) < long_piece * length(stages)) continue;
    for (Stage& piece : stages) {
      piece.loops.assign(whole.axes.begin(), axis);
      piece.axes.erase(piece.axes.begin(), piece.axes.begin() + length(piece.loops));
    }
  }
}

/// Adds the kernel of a stage whose axes are final. `outer` are parallel axes that it has already.
void KernelBuilder::add_work_items(Stage stage, std::vector<Var> outer, int64_t elements, bool prepares) {
  const std::vector<int64_t> sizes = block_sizes(stage, elements, target);
  Kernel kernel{.parallel = std::move(outer), .prepares = prepares};
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Blocks blocks = cut(stage.axes[i].extent, sizes[i], VarKind::work_item);
    if (blocks.block.extent == 1) continue;
    kernel.parallel.push_back(blocks.block);
    const Var whole = std::exchange(stage.axes[i], sizes[i] == 1 ? local(1) : blocks.inner);
    stage = substitute(std::move(stage), {{whole, sizes[i] == 1 ? blocks.block : blocks.position}});
  }
  stage.axes = long_axes(stage.axes);
  kernel.stages = {std::move(stage)};
  add(std::move(kernel));
}

/// Each stage is a kernel of its own.
void build(KernelBuilder& builder, const LoopsSchedule& schedule) {
  for (const Stage& whole : builder.group.stages) {
    Stage stage = builder.with_packed_weights(builder.with_offsets(whole));
    stage.vectorization = {schedule.tile_rows, schedule.tile_vectors,
                           static_cast<VectorAxis>(schedule.vector_axis)};
    builder.add_split_loops(std::move(stage), schedule.grain, schedule.split);
  }
}

}  // namespace strop
