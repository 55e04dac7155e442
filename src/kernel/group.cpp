#include "kernel/group.h"

#include <fmt/core.h>

#include "base/text.h"

namespace strop {

std::vector<bool> Group::constants() const {
  std::vector<bool> flags;
  flags.reserve(tensors.size());
  for (const GroupTensor& tensor : tensors) flags.push_back(tensor.role == GroupTensor::Role::constant);
  return flags;
}

std::vector<Home> homes_of(const Graph& graph) {
  std::vector<Home> homes;
  for (const Node& node : graph.nodes)
    homes.push_back({length(homes), node.shape, std::vector<Sym>(node.rank())});
  for (int id = length(graph.nodes) - 1; id >= 0; --id) {  // a whole has its own home before its parts
    const Node& whole = graph.nodes[id];
    if (whole.kind == NodeKind::loop) {
      const auto [initial, carried, next, step] = parts_of_loop(whole);
      homes[initial] = homes[carried] = homes[next] = homes[id];
      homes[carried].start[0] = graph.sizes[step].variable;
      homes[next].start[0] = homes[carried].start[0] + 1;
    } else if (whole.kind == NodeKind::concat) {
      for (const Scalar& part : loads_in(whole.body)) {
        Home& home = homes[part->tensor] = homes[id];
        for (const Var& axis : axes_of(whole))
          home.start[axis.id] = home.start[axis.id] + axis - part->indices[axis.id];
      }
    }
  }
  return homes;
}

std::vector<int> members_of(const Graph& graph, const Group& group) {
  std::set<int> seen;
  for (const GroupTensor& tensor : group.tensors) {
    if (tensor.role <= GroupTensor::Role::constant) seen.insert(tensor.node);
  }
  std::vector<int> members;
  for (const Store& store : group.stages.back().stores) {
    members.push_back(group.tensors[store.buffer].node);
    seen.insert(members.back());
  }
  for (size_t next = 0; next < members.size(); ++next) {
    for (const Scalar& access : loads_in(graph.nodes[members[next]].body)) {
      if (seen.insert(access->tensor).second) members.push_back(access->tensor);
    }
  }
  return members;
}

std::string joined_origins(const std::string& first, const std::string& last) {
  return first == last || last.empty() ? first : fmt::format("{}{}{}", first, origin_separator, last);
}

int tensor_of_node(const Group& group, int node) {
  const auto found = std::ranges::find(group.tensors, node, &GroupTensor::node);
  return found == group.tensors.end() ? -1 : static_cast<int>(found - group.tensors.begin());
}

Sym offset_in(const GroupTensor& tensor, const std::vector<Sym>& indices) {
  std::vector<Sym> ordered;
  Shape shape;
  for (const int axis : tensor.order) {
    const int block = axis == tensor.channels.axis ? std::max(tensor.block, 1) : 1;
    ordered.push_back((tensor.home.start[axis] + indices[axis]) / block);
    shape.push_back(tensor.home.shape[axis] / block);
  }
  if (tensor.block != 0) {
    ordered.push_back(indices[tensor.channels.axis] % tensor.block);
    shape.emplace_back(tensor.block);
  }
  return flatten(ordered, shape);
}

int64_t typical_stride(const Sym& offset, const Var& axis) {
  const int64_t moved =
      evaluate(offset, [&](const Var& variable) { return variable == axis ? 1 : variable.hint; });
  return std::abs(moved - hint_of(offset));
}

std::string to_string(const Group& group) {
  constexpr std::array role_names{"read", "constant", "internal", "result"};
  std::string text = group.prepares ? "prepare\n" : "";
  if (group.step != in_no_loop) text += "in a loop\n";
  if (group.int16_block != 0) text += fmt::format("it may use int16, in blocks of {}\n", group.int16_block);
  if (group.shows_rounding) text += "its rounding shows\n";
  for (size_t i = 0; i < group.tensors.size(); ++i) {
    const GroupTensor& tensor = group.tensors[i];
    text += fmt::format("%{} = {} {}{} order {}\n", i, role_names.at(static_cast<size_t>(tensor.role)),
                        name_of(tensor.dtype), bracketed(tensor.shape), bracketed(tensor.order));
    if (tensor.dtype == DType::int16)
      text += fmt::format("  values from {} to {}\n", tensor.bounds.min, tensor.bounds.max);
    if (tensor.has_channels())
      text += fmt::format("  channels along {} by {}\n", tensor.channels.axis, tensor.channels.grain);
    if (tensor.home.node != tensor.node)
      text += fmt::format("  at {} in {}\n", bracketed(tensor.home.start), bracketed(tensor.home.shape));
  }
  if (group.parts.empty()) {
    for (const Stage& stage : group.stages) text += to_string(stage);
  }
  for (const auto& [part, schedule] : group.parts) {
    const auto number = [&](const GroupTensor& tensor) {
      return fmt::format("%{}", tensor_of_node(group, tensor.node));
    };
    text += fmt::format("for each tile, on {}: {}\n{}", join(part.tensors, number), to_string(schedule),
                        to_string(part));
  }
  return text;
}

}  // namespace strop
