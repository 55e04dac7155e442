#include "plan/in_place.h"

#include <ranges>

namespace strop {
namespace {

bool is_scatter(const Group& group) { return group.stages.back().kind() == StageKind::scatter; }

/// Whether the group is a map, or a scatter that starts with one, which reads each element of this tensor
/// only for the same one of its result.
bool maps_in_place(const Group& group, int tensor, int written) {
  const Stage& stage = group.stages[0];
  const GroupTensor& given = group.tensors[tensor];
  const GroupTensor& result = group.tensors[written];
  const auto is_other = [&](const Scalar& access) { return access->tensor != tensor; };
  const auto is_in_step = [&](const Scalar& access) {
    return is_other(access) || (access->operands.empty() && access->indices == stage.stores[0].indices);
  };
  const bool is_read_once = group.stages.size() == 1 ||
                            (is_scatter(group) && std::ranges::all_of(loads_in(group.stages[1]), is_other));
  return group.parts.empty() && is_read_once && !stage.term && group.step == in_no_loop &&
         given.dtype == result.dtype && given.shape == result.shape && given.order == result.order &&
         std::ranges::all_of(loads_in(stage), is_in_step);
}

}  // namespace

std::optional<int> copied_base(const Group& group) {
  const Scalar& start = group.stages[0].stores[0].value;
  if (!is_scatter(group) || !is_plain_load(start) || !maps_in_place(group, start->tensor, group.result()))
    return std::nullopt;
  const auto is_plain = [](const GroupTensor& x) { return x.home.node == x.node && !x.has_channels(); };
  if (!is_plain(group.tensors[start->tensor]) || !is_plain(group.tensors[group.result()]))
    return std::nullopt;
  return start->tensor;
}

InPlace find_in_place(const Graph& graph, const std::vector<Group>& groups) {
  std::map<int, const Group*> last_readers;  // by node
  std::map<int, const Group*> writers;
  for (const Group& group : groups) {
    for (const GroupTensor& tensor : group.tensors) last_readers[tensor.home.node] = &group;
    for (const Store& store : group.stages.back().stores) writers[group.tensors[store.buffer].node] = &group;
  }
  const auto is_last_read = [&](int node, const Group& group) {  // a later number is a copy in another layout
    return node < length(graph.nodes) && last_readers[node] == &group;
  };

  InPlace found;
  std::map<int, int> firsts;  // of each chain, by its last
  const std::vector<bool> pinned = pinned_nodes(graph);
  for (const Group& group : std::views::reverse(groups)) {
    const std::optional<int> base = copied_base(group);
    if (!base) continue;
    const int node = group.tensors[*base].node;
    const Group* writer = writers[node];
    if (!is_last_read(node, group) || pinned[node] || writer == nullptr || writer->prepares) continue;
    const int result = group.tensors[group.result()].node;
    const int last = found.successors.contains(result) ? found.successors[result] : result;
    found.successors[node] = last;
    firsts[last] = node;
  }

  for (const Output& output : graph.outputs) {
    std::vector<int>& own = found.may_replace.emplace_back();
    const int first = firsts.try_emplace(output.node, output.node).first->second;
    const Group* writer = writers[first];
    for (int i = 0; writer != nullptr && i < length(writer->tensors); ++i) {
      const int node = writer->tensors[i].node;
      if (is_last_read(node, *writer) && graph.nodes[node].kind == NodeKind::input &&
          maps_in_place(*writer, i, tensor_of_node(*writer, first)))
        own.push_back(graph.nodes[node].number);
    }
  }
  return found;
}

}  // namespace strop
