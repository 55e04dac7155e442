#include "kernel/layout.h"

#include <set>
#include <utility>

#include "kernel/builder.h"

namespace strop {
namespace {

/// Channels that are not last come after the batch, which a matrix does not have.
std::vector<int> order_in(const GroupTensor& tensor, int layout) {
  std::vector<int> order = tensor.order;
  std::erase(order, tensor.channels.axis);
  const int place = layout == channels_last ? length(order) : std::min(length(order) - 1, 1);
  order.insert(order.begin() + place, tensor.channels.axis);
  return order;
}

std::vector<int> long_dimensions(const GroupTensor& tensor, std::vector<int> order) {
  std::erase_if(order, [&](int axis) { return tensor.home.shape[axis] == 1; });
  return order;
}

/// Replaces the axis that `index` steps along by two, the inner one over a block.
void cut_at_blocks(Stage& stage, std::vector<Var> Stage::* list, const Sym& index, int block) {
  constexpr int first_id = -4;  // a builder's own variables, and the pixels of a 3×3 convolution, lie above
  const auto crosses = [&](const Var& axis) {
    return axis.extent != block && axis.extent % block == 0 && stride_of(index, axis) == 1;
  };
  std::vector<Var>& axes = stage.*list;
  const auto found = std::ranges::find_if(axes, crosses);
  if (found == axes.end()) return;
  const int id = first_id - 2 * (length(stage.axes) + length(stage.reduced));
  const Var outer{VarKind::local, id, found->extent / block};
  const Var inner{VarKind::local, id - 1, block};
  const Var whole = std::exchange(*found, inner);
  axes.insert(found, outer);
  stage = substitute(stage, {{whole, Sym(outer) * block + inner}});
}

}  // namespace

int effective_layout(const GroupTensor& tensor, int layout) {
  if (!tensor.has_channels() || layout == usual_layout) return usual_layout;
  if (layout >= smallest_channel_block) {
    if (tensor.channels.grain % layout != 0) return usual_layout;
    return tensor.home.shape[tensor.channels.axis] == layout ? effective_layout(tensor, channels_last)
                                                             : layout;
  }
  return long_dimensions(tensor, order_in(tensor, layout)) == long_dimensions(tensor, tensor.order)
             ? usual_layout
             : layout;
}

bool follows_reads(const Group& group, int tensor) {
  if (tensor == group.result()) return false;
  const Scalar& term = group.stages[0].term;
  return !term ||
         std::ranges::any_of(loads_in(term), [&](const Scalar& access) { return access->tensor == tensor; });
}

LayoutPair effective_layouts(const Group& group, const LayoutPair& layouts) {
  LayoutPair effective;
  for (int i = 0; i < length(group.tensors); ++i) {
    if (!group.tensors[i].has_channels()) continue;
    const auto side = follows_reads(group, i) ? &LayoutPair::reads : &LayoutPair::writes;
    effective.*side = std::max(effective.*side, effective_layout(group.tensors[i], layouts.*side));
  }
  return effective;
}

std::vector<LayoutPair> layout_pairs(const Group& group, const Target& target) {
  std::set<int> reads{usual_layout};
  std::set<int> writes{usual_layout};
  for (const int layout : {channels_first, channels_last, target.lanes, 2 * target.lanes, 4 * target.lanes}) {
    const LayoutPair effective = effective_layouts(group, {layout, layout});
    reads.insert(effective.reads);
    writes.insert(effective.writes);
  }
  std::vector<LayoutPair> pairs;
  for (const int read : reads) {
    for (const int written : writes) pairs.push_back({read, written});
  }
  return pairs;
}

Group laid_out(Group group, const Schedule& schedule) {
  for (int i = 0; i < length(group.tensors); ++i) {
    GroupTensor& tensor = group.tensors[i];
    if (!tensor.has_channels()) continue;
    const int layout =
        effective_layout(tensor, follows_reads(group, i) ? schedule.layouts.reads : schedule.layouts.writes);
    if (layout == usual_layout) continue;
    tensor.order = order_in(tensor, layout);
    tensor.block = layout >= smallest_channel_block ? layout : 0;
  }
  // Tiles and transforms move by whole vectors along the channels, and so need no cut.
  Stage& stage = group.stages[0];
  const auto cut = [&](int number, const std::vector<Sym>& indices) {
    const GroupTensor& tensor = group.tensors[number];
    if (tensor.block == 0 || schedule.is<WinogradSchedule>() || has_fixed_point(schedule)) return;
    const Sym& index = indices[tensor.channels.axis];
    cut_at_blocks(stage, &Stage::reduced, index, tensor.block);
    if (schedule.is<LoopsSchedule>()) cut_at_blocks(stage, &Stage::axes, index, tensor.block);
  };
  for (const Scalar& access : loads_in(stage)) cut(access->tensor, access->indices);
  const Store store = stage.stores[0];  // a cut replaces the stage
  cut(store.buffer, store.indices);
  return group;
}

Group conversion_of(const GroupTensor& tensor) {
  GroupTensor source = tensor;
  source.role = GroupTensor::Role::read;
  source.home = {tensor.node, tensor.shape, std::vector<Sym>(tensor.shape.size())};
  GroupTensor copy = source;
  copy.role = GroupTensor::Role::result;
  const std::vector<Var> axes = variables(VarKind::axis, tensor.shape);
  const Store store{1, as_indices(axes), load(0, tensor.dtype, as_indices(axes))};
  return {.tensors = {source, copy},
          .stages = {{.axes = axes, .stores = {store}}},
          .origin = std::string(conversion_origin),
          .parts = {}};
}

Schedule conversion_schedule(const LayoutPair& layouts) {
  return {.algorithm = LoopsSchedule{.grain = default_grain}, .layouts = layouts};
}

}  // namespace strop
