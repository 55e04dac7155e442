#include "kernel/builder.h"

namespace strop {
namespace {

/// Whether all that the stage reads, writes and tests moves by a fixed step along `axis`.
bool is_linear_in(const Stage& stage, const Var& axis) {
  bool linear = true;
  const auto check = [&](const std::vector<Sym>& expressions) {
    for (const Sym& e : expressions) linear = linear && stride_of(e, axis).has_value();
  };
  visit(stage.term, [&](const Scalar& x) { check(x->indices); });
  for (const Store& store : stage.stores) {
    check(store.indices);
    check(store.conditions);
    visit(store.value, [&](const Scalar& x) { check(x->indices); });
    for (const Scalar& lookup : store.lookups) visit(lookup, [&](const Scalar& x) { check(x->indices); });
  }
  return linear;
}

/// As the result has them, without those of extent 1.
std::vector<Var> axes_in_memory_order(const Stage& stage) {
  std::vector<Var> axes = stage.axes;
  std::erase_if(axes, [](const Var& axis) { return axis.extent == 1; });
  const auto position = [&](const Var& axis) {
    return std::pair(typical_stride(stage.stores[0].indices[0], axis), hint_of(axis.extent) > 1);
  };
  std::ranges::stable_sort(axes, std::greater(), position);
  return axes;
}

}  // namespace

Stage KernelBuilder::with_packed_weights(Stage stage) {
  const std::vector<bool> known = group.known();
  if (group.prepares || !stage.term || stage.term->op != Op::mul || stage.term->dtype != DType::float32 ||
      stage.order != Order::at_end || as_contraction(stage, known)) {
    return stage;
  }
  const int side = known_before_run(stage.term->operands[1], known) ? 1 : 0;
  const Scalar weight = stage.term->operands[side];
  std::vector<Var> axes = axes_in_memory_order(stage);
  if (!known_before_run(weight, known) || axes.empty() || !uses(weight, axes.back())) return stage;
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
  add_loops({.axes = axes, .stores = {{buffer, {offset}, weight}}}, default_task_elements, true);
  stage.term = stage.term->operands[1 - side] * load(buffer, DType::float32, {offset});
  return stage;
}

/// Puts the axes in the order of the result's memory, and joins neighbours that every access runs across
/// without a jump, so that the vectorised loop is as long as it can be.
Stage KernelBuilder::with_merged_axes(Stage stage) {
  stage.axes = axes_in_memory_order(stage);
  for (int i = length(stage.axes) - 1; i > 0 && stage.stores.size() == 1; --i) {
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

void KernelBuilder::add_loops(Stage stage, int64_t elements, bool prepares) {
  stage = with_merged_axes(std::move(stage));
  Kernel kernel{.prepares = prepares};
  // From the inside out, axes stay loops until a task has enough work. That one is cut, and the rest are
  // parallel.
  int64_t work = std::max<int64_t>(hint_of(terms_of(stage)), 1) * length(stage.stores);
  for (int i = length(stage.axes) - 1; i >= 0 && elements > 0; --i) {
    const Var axis = stage.axes[i];
    const int64_t extent = std::max<int64_t>(hint_of(axis.extent), 1);
    if (work * extent < elements && i > 0) {
      work *= extent;
      continue;
    }
    const int64_t whole_lines = i == length(stage.axes) - 1 ? 16 : 1;  // tasks share no cache line
    const int64_t wanted = ceil_div(elements, work);
    const int64_t size =
        round_up(wanted < extent ? ceil_div(extent, ceil_div(extent, wanted)) : wanted, whole_lines);
    const Blocks blocks = cut(axis.extent, size, VarKind::task);
    kernel.parallel.assign(stage.axes.begin(), stage.axes.begin() + i);
    kernel.parallel.push_back(blocks.block);
    stage = substitute(std::move(stage), {{axis, blocks.position}});
    stage.axes.erase(stage.axes.begin(), stage.axes.begin() + i);
    stage.axes[0] = blocks.inner;
    break;
  }
  kernel.stages = {std::move(stage)};
  add(std::move(kernel));
}

}  // namespace strop
