#include <map>

#include "kernel/contraction.h"
#include "kernel/schedule.h"
#include "plan/layouts.h"

namespace strop {
namespace {

using Axes = std::map<int, int>;  // by home, the axis of its channels

bool is_flexible(const Group& group) {
  const auto is_fixed = [](const GroupTensor& tensor) { return !uses_sizes(tensor.home.shape); };
  return !group.prepares && group.step == in_no_loop && group.stages.size() == 1 &&
         group.stages[0].stores.size() == 1 && group.stages[0].order == Order::at_end &&
         std::ranges::all_of(group.tensors, is_fixed);
}

/// Whether a network's features can be of this type, as its masks and indices cannot.
bool is_feature(DType dtype) {
  return dtype == DType::float32 || (size_of(dtype) <= 2 && dtype != DType::boolean);
}

/// Takes the dimension that `variable` steps along for the tensor's channels, unless it has some.
void claim(Axes& axes, const GroupTensor& tensor, const std::vector<Sym>& indices, const Var& variable) {
  const auto found =
      std::ranges::find_if(indices, [&](const Sym& index) { return stride_of(index, variable) == 1; });
  if (found == indices.end() || tensor.role == GroupTensor::Role::constant || !is_feature(tensor.dtype))
    return;
  const int axis = static_cast<int>(found - indices.begin());
  // With one position for each channel, all layouts are the same.
  if (hint_of(product(tensor.shape)) > hint_of(tensor.shape[axis])) axes.try_emplace(tensor.home.node, axis);
}

/// The axis of the stage that steps along the channels of something that it reads.
std::optional<Var> inherited_axis(const Axes& axes, const Group& group) {
  for (const Scalar& access : loads_in(group.stages[0])) {
    const auto known = axes.find(group.tensors[access->tensor].home.node);
    if (known == axes.end()) continue;
    for (const Var& axis : group.stages[0].axes) {
      if (stride_of(access->indices[known->second], axis) == 1) return axis;
    }
  }
  return std::nullopt;
}

/// A contraction's channels are its depth and its column. Any other stage passes on those of what it reads.
void claim_all(Axes& axes, const Group& group) {
  const Stage& stage = group.stages[0];
  const std::optional<Contraction> sum = as_contraction(stage, group.constants());
  if (sum && !sum->depth.empty()) {
    for (const Scalar& access : loads_in(sum->a))
      claim(axes, group.tensors[access->tensor], access->indices, sum->depth.back());
  }
  const std::optional<Var> along = sum ? sum->column : inherited_axis(axes, group);
  if (!along) return;
  claim(axes, group.tensors[group.result()], stage.stores[0].indices, *along);
  for (const Scalar& access : sum ? loads_in(stage.stores[0].value) : loads_in(stage))
    claim(axes, group.tensors[access->tensor], access->indices, *along);
}

}  // namespace

void find_channels(std::vector<Group>& groups) {
  Axes axes;
  std::vector<Group*> flexible;
  for (Group& group : groups) {
    if (is_flexible(group)) claim_all(axes, *flexible.emplace_back(&group));
  }
  // A block of channels must divide each home, and the start and size of each part of it.
  std::map<int, int64_t> grains;
  for (const Group* group : flexible) {
    for (const GroupTensor& tensor : group->tensors) {
      const auto known = axes.find(tensor.home.node);
      if (known == axes.end()) continue;
      int64_t& grain = grains.try_emplace(known->first, largest_channel_block).first->second;
      for (const Shape* sizes : {&tensor.shape, &tensor.home.shape, &tensor.home.start})
        grain = std::gcd(grain, hint_of((*sizes)[known->second]));
    }
  }
  for (Group* group : flexible) {
    for (GroupTensor& tensor : group->tensors) {
      if (axes.contains(tensor.home.node))
        tensor.channels = {axes[tensor.home.node], grains[tensor.home.node]};
    }
  }
}

}  // namespace strop
