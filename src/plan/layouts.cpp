#include "plan/layouts.h"

#include <map>

#include "kernel/contraction.h"

namespace strop {
namespace {

/// Where a load falls in memory. A lookup that varies with one axis alone, as in resizing, counts as that
/// axis.
Sym typical_offset(const Group& group, const Scalar& access, const std::vector<Var>& axes) {
  Substitution stand_ins;
  for (int n = 0; n < length(access->operands); ++n) {
    const auto is_used = [&](const Var& axis) { return uses(access->operands[n], axis); };
    if (std::ranges::count_if(axes, is_used) == 1)
      stand_ins.emplace_back(lookup_var(n, 0), *std::ranges::find_if(axes, is_used));
  }
  return substitute(offset_in(group.tensors[access->tensor], access->indices), stand_ins);
}

/// For each of the stage's axes, a number that is smaller the further in it should lie. Empty for no
/// preference.
std::vector<int64_t> preferred_strides(const Group& group) {
  const Stage& stage = group.stages[0];
  const std::optional<Contraction> sum = as_contraction(stage, group.constants());
  std::vector<Var> axes = stage.axes;
  if (stage.order != Order::at_end) axes.push_back(stage.reduced.back());
  for (const Scalar& access : sum ? loads_in(sum->a) : loads_in(stage)) {
    const Sym offset = typical_offset(group, access, axes);
    std::vector<int64_t> strides;
    bool covers_all = true;
    for (const Var& axis : axes) {
      const bool is_column = sum && axis == sum->column;
      strides.push_back(is_column ? -1 : typical_stride(offset, axis));
      covers_all = covers_all && (is_column || axis.extent == 1 || uses(offset, axis));
    }
    if (covers_all) return strides;
  }
  return {};
}

std::vector<int> preferred_order(const Group& group) {
  const Store& store = (group.works_by_rows() ? group.stages.back() : group.stages[0]).stores[0];
  std::vector<int> order = first_integers(length(store.indices));
  const std::vector<int64_t> strides =
      group.works_by_rows() ? std::vector<int64_t>() : preferred_strides(group);
  if (strides.empty()) return order;
  const auto stride_along = [&](int dimension) {
    int64_t least = INT64_MAX;
    visit_variables(store.indices[dimension], [&](const Var& variable) {
      if (variable.kind == VarKind::axis) least = std::min(least, strides[variable.id]);
    });
    return least;
  };
  std::ranges::stable_sort(order, std::greater(), stride_along);
  return order;
}

/// Whether a group of rows starts on a tensor in which neighbouring rows lie side by side.
bool reads_across_rows(const Group& group) {
  constexpr int64_t fewest_rows = 8;
  if (!group.works_by_rows()) return false;
  const Stage& stage = group.stages[0];
  const Var along = stage.reduced.empty() ? stage.axes.back() : stage.reduced.back();
  return std::ranges::any_of(loads_in(stage), [&](const Scalar& access) {
    const Sym offset = offset_in(group.tensors[access->tensor], access->indices);
    const auto runs_along = [&](const Var& row) {
      return hint_of(row.extent) >= fewest_rows && stride_of(offset, row) == 1;
    };
    return typical_stride(offset, along) >= fewest_rows &&
           std::any_of(stage.axes.begin(), stage.axes.end() - 1, runs_along);
  });
}

}  // namespace

std::set<int> nodes_with_strided_rows(const std::vector<Group>& groups) {
  std::set<int> nodes;
  for (const Group& group : groups) {
    const auto multiplies = [&](const Stage& stage) {
      return as_contraction(stage, group.constants()).has_value();
    };
    if (!reads_across_rows(group) || std::ranges::any_of(group.stages, multiplies)) continue;
    for (const Stage& stage : group.stages) nodes.insert(group.tensors[stage.stores[0].buffer].node);
  }
  return nodes;
}

void assign_layouts(Graph& graph, std::vector<Group>& groups, bool free) {
  std::map<int, std::vector<int>> orders;
  for (int id = 0; id < length(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (node.kind == NodeKind::input) orders[id] = node.order;
    if (node.is_row_major) orders[id] = first_integers(node.rank());
  }
  for (const Output& output : graph.outputs) {
    if (!output.order.empty()) orders[output.node] = output.order;
  }
  for (int id = 0; id < length(graph.nodes); ++id) {
    if (graph.nodes[id].kind == NodeKind::loop) orders[id] = first_integers(graph.nodes[id].rank());
  }
  for (Group& group : groups) {
    for (GroupTensor& tensor : group.tensors) {
      if (orders.contains(tensor.home.node)) tensor.order = orders[tensor.home.node];
    }
    if (!free || orders.contains(group.tensors[group.result()].home.node)) continue;
    const std::vector<int> order = preferred_order(group);
    for (const Store& store : group.stages.back().stores) {
      GroupTensor& result = group.tensors[store.buffer];
      if (result.order.size() == order.size())
        result.order = orders.try_emplace(result.home.node, order).first->second;
    }
  }
  for (Output& output : graph.outputs)
    output.order =
        orders.try_emplace(output.node, first_integers(graph.nodes[output.node].rank())).first->second;
}

}  // namespace strop
