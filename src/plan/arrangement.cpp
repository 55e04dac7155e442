#include "plan/arrangement.h"

#include "kernel/layout.h"
#include "kernel/pipeline.h"
#include "plan/tile_fusion.h"
#include "schedule/pipeline_cost.h"

namespace strop {
namespace {

class Arranger {
 public:
  explicit Arranger(const Fused& model) : model_(model), uses_(model), next_node_(length(model.graph.nodes)) {
    for (const int home : fixed_homes(model)) layouts_[home] = usual_layout;
  }

  /// Where the schedule asks for another layout than a tensor has, the group works on a copy. An operand is
  /// converted before the group, once for all its readers, and the result after it.
  void add(Group group, const Choice& choice, int number) {
    std::optional<std::pair<Group, LayoutPair>> afterwards;
    for (int i = 0; i < length(group.tensors); ++i) {
      GroupTensor& tensor = group.tensors[i];
      if (!tensor.has_channels()) continue;
      const int asked = layout_asked(group, i, choice.schedule.layouts);
      const int held = layouts_.try_emplace(tensor.home.node, asked).first->second;
      if (effective_layout(tensor, asked) == effective_layout(tensor, held)) continue;
      const bool is_result = i == group.result();
      const auto [entry, is_new] = copies_.try_emplace({tensor.node, asked}, next_node_++);
      Group conversion = conversion_of(tensor);
      GroupTensor& original = conversion.tensors[is_result ? 1 : 0];
      GroupTensor& copy = conversion.tensors[is_result ? 0 : 1];
      original.home = tensor.home;
      copy.node = copy.home.node = entry->second;
      tensor.node = copy.node;
      tensor.home = copy.home;
      if (is_result) {
        afterwards = {conversion, {asked, held}};
      } else if (is_new) {
        append(conversion, {conversion_schedule({held, asked})}, number);
      }
    }
    append(std::move(group), choice, number);
    if (choice.schedule.fusion.producers > 0) join_producers(number);
    if (afterwards) append(afterwards->first, {conversion_schedule(afterwards->second)}, number);
  }

  Arrangement result;

 private:
  void append(Group group, const Choice& choice, int served) {
    result.groups.push_back(std::move(group));
    result.choices.push_back(choice);
    result.served.push_back(served);
  }

  /// Makes a pipeline of the group that was just appended and the producers that it asks for, if they allow
  /// it.
  void join_producers(int number) {
    const TileFusion fusion = result.choices.back().schedule.fusion;
    result.choices.back().schedule.fusion = {};
    const int count = fusion.producers + 1;
    if (fusion.producers > most_producers || count > length(result.groups)) return;
    const int first = length(result.groups) - count;
    std::vector<PipelinePart> parts;
    for (int i = first; i < length(result.groups); ++i) {
      const Group& group = result.groups[i];
      if (result.served[i] != number + 1 - count + i - first || group.origin == conversion_origin ||
          !group.parts.empty() || !may_join_pipeline(group, result.choices[i], model_.setting))
        return;
      parts.push_back({group, result.choices[i].schedule});
    }
    Group pipeline = pipeline_of(std::move(parts), uses_.outlasting(number + 1 - count, number));
    const std::optional<TiledGroups> tiled = tiled_groups(pipeline, fusion);
    if (!tiled) return;
    for (int i = 0; i < count; ++i) {
      auto& [whole, schedule] = pipeline.parts[i];
      schedule = nested_schedule(whole, tiled->groups[i], schedule, model_.setting);
    }
    const bool is_tuned = std::ranges::any_of(std::span(result.choices).subspan(first), &Choice::tuned);
    result.groups.resize(first);
    result.choices.resize(first);
    result.served.resize(first);
    append(std::move(pipeline), {.schedule = {.fusion = fusion}, .tuned = is_tuned}, number);
  }

  const Fused& model_;
  ResultUses uses_;
  int next_node_;                              // copies are numbered after the nodes of the graph
  std::map<int, int> layouts_;                 // by home
  std::map<std::pair<int, int>, int> copies_;  // their nodes, by the original's node and the layout
};

}  // namespace

std::set<int> fixed_homes(const Fused& model) {
  std::set<int> fixed;
  for (const Output& output : model.graph.outputs) fixed.insert(output.node);
  for (const Group& group : model.groups) {
    for (const GroupTensor& tensor : group.tensors) {
      if (!tensor.has_channels() || model.graph.nodes[tensor.home.node].kind == NodeKind::input)
        fixed.insert(tensor.home.node);
    }
  }
  return fixed;
}

int layout_asked(const Group& group, int tensor, const LayoutPair& layouts) {
  return follows_reads(group, tensor) ? layouts.reads : layouts.writes;
}

Arrangement arrange(const Fused& model, const std::vector<Choice>& choices) {
  Arranger arranger(model);
  for (int i = 0; i < length(model.groups); ++i) arranger.add(model.groups[i], choices[i], i);
  return std::move(arranger.result);
}

}  // namespace strop
