#include "kernel/group.h"

#include <fmt/core.h>

#include "base/text.h"

namespace strop {

std::vector<bool> Group::known() const {
  std::vector<bool> flags;
  flags.reserve(tensors.size());
  for (const GroupTensor& tensor : tensors) flags.push_back(tensor.role == GroupTensor::Role::known);
  return flags;
}

Sym offset_in(const GroupTensor& tensor, const std::vector<Sym>& indices) {
  std::vector<Sym> ordered;
  Shape shape;
  for (const int axis : tensor.order) {
    ordered.push_back(indices[axis]);
    shape.push_back(tensor.shape[axis]);
  }
  return flatten(ordered, shape);
}

int64_t typical_stride(const Sym& offset, const Var& axis) {
  const int64_t moved =
      evaluate(offset, [&](const Var& variable) { return variable == axis ? 1 : variable.hint; });
  return std::abs(moved - hint_of(offset));
}

std::string to_string(const Group& group) {
  constexpr std::array role_names{"read", "known", "internal", "result"};
  std::string text = group.prepares ? "prepare\n" : "";
  for (size_t i = 0; i < group.tensors.size(); ++i) {
    const GroupTensor& tensor = group.tensors[i];
    text += fmt::format("%{} = {} {}{} order {}\n", i, role_names.at(static_cast<size_t>(tensor.role)),
                        name_of(tensor.dtype), bracketed(tensor.shape), bracketed(tensor.order));
  }
  for (const Stage& stage : group.stages) text += to_string(stage);
  return text;
}

}  // namespace strop
