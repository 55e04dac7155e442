#include <map>
#include <set>

#include "ir/bounds.h"
#include "kernel/contraction.h"
#include "kernel/group.h"

// Fusion has four rules. A map that reads each element of a reduction once becomes its epilogue. Reductions
// over the same elements become one over a tuple. Stages that read each other only within a row become one
// group. Outputs that are computed from each other element by element become one Map with several results.

namespace strop {
namespace {

/// Past this, a row's intermediate results would not stay in a core's cache.
constexpr int64_t longest_fused_row = 1 << 16;

/// Each work item of a group of rows packs its matrices whole.
constexpr int64_t largest_fused_matrix = 1 << 16;

/// LLVM's time grows faster than a kernel's size, and nothing can interrupt it. Attention with all its
/// options has a dozen stages.
constexpr size_t most_fused_stages = 48;
constexpr int most_fused_cost = 1000;
constexpr int most_joined_cost = 200;

/// Reading a smaller tensor twice costs next to nothing.
constexpr int64_t fewest_shared_elements = 256;

/// The reader's axes in terms of the source's, if `access` pairs their elements one to one: by any
/// regrouping of the source's axes, followed by any reordering.
std::optional<std::vector<Sym>> invert(const Scalar& access, const Node& source, const Node& reader) {
  const std::vector<Var> axes = axes_of(reader);
  if (!access->operands.empty() || product(source.shape) != product(reader.shape)) return std::nullopt;
  if (source.shape == reader.shape && access->indices == as_indices(axes)) return as_indices(axes);

  const Sym position = flatten(access->indices, source.shape);
  const Sym source_position = flatten(as_indices(axes_of(source)), source.shape);
  std::vector<Sym> inverse(axes.size());
  Sym rebuilt = 0;
  for (Sym stride = 1; stride != product(reader.shape);) {
    const auto axis =
        std::ranges::find_if(axes, [&](const Var& v) { return stride_of(position, v) == stride; });
    if (axis == axes.end()) return std::nullopt;
    inverse[axis->id] = source_position / stride % axis->extent;
    rebuilt = rebuilt + stride * *axis;
    stride = stride * axis->extent;
  }
  return rebuilt == position ? std::optional(inverse) : std::nullopt;
}

/// The stage of a scatter that updates its result. Axes that give it distinct elements are free to run in any
/// order.
Stage updating_stage(const Node& node, int id) {
  ScalarNode old = *node.body;
  Scalar value = old.operands.back();
  old.operands.resize(old.limits.size());
  old.op = Op::load;
  old.tensor = id;
  if (node.combine != Op::select) value = apply(node.combine, {Scalar(old), value});
  const Store store{
      .buffer = id, .indices = old.indices, .value = value, .lookups = old.operands, .limits = old.limits};
  Stage stage{.stores = {store}, .order = Order::each_step};
  for (const Var& axis : reduce_axes_of(node)) {
    const auto is_own = [&](const Sym& index) {
      const std::optional<Sym> stride = stride_of(index, axis);
      const auto is_other = [&](const Var& variable) {
        return variable.kind != VarKind::size && variable != axis;
      };
      return stride && stride->is_constant() && *stride != 0 && !any_variable(index, is_other);
    };
    const bool is_free = contains(old.indices, Sym(axis)) || std::ranges::any_of(old.indices, is_own);
    (is_free ? stage.axes : stage.reduced).push_back(axis);
  }
  return stage;
}

Stage stage_of(const Node& node, int id) {
  if (node.kind == NodeKind::scatter) return updating_stage(node, id);

  const std::vector<Var> axes = axes_of(node);
  if (node.is_map()) return {.axes = axes, .stores = {{id, as_indices(axes), node.body}}};
  Stage stage{.axes = axes,
              .reduced = reduce_axes_of(node),
              .combine = node.combine,
              .term = node.body,
              .stores = {{id, as_indices(axes), accumulator(node.dtype)}}};
  if (node.is_reduction()) return stage;
  stage.axes.pop_back();
  stage.reduced.push_back(axes.back());
  stage.order = node.kind == NodeKind::scan ? Order::each_step : Order::sorted;
  return stage;
}

/// Whether all rows meet one large matrix, as they do weights that are being trained.
bool has_large_matrix(const Stage& stage) {
  const auto is_large = [&](const Scalar& factor) {
    const Sym elements = stage.axes.back().extent * terms_of(stage);
    return !uses_any(factor, {stage.axes.begin(), stage.axes.end() - 1}) && elements.is_constant() &&
           elements.constant() > largest_fused_matrix;
  };
  return stage.axes.size() >= 2 && std::ranges::any_of(stage.term->operands, is_large);
}

class Fuser {
 public:
  Fuser(const Graph& graph, const std::set<int>& apart)
      : graph_(graph),
        apart_(apart),
        users_(users_of(graph)),
        constants_(constant_nodes(graph)),
        pinned_(pinned_nodes(graph)),
        homes_(homes_of(graph)),
        steps_(steps_of(graph)) {
    for (int id = 0; id < length(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      if (node.is_map() || node.combines()) stages_.emplace(id, Member{stage_of(node, id), id});
      if (node.kind != NodeKind::loop) continue;
      const LoopParts parts = parts_of_loop(node);
      steps_[parts.next] = parts.step;
      last_of_loop_[parts.step] = id;
    }
  }

  void fuse_epilogues() {
    for (int id = 0; id < length(graph_.nodes); ++id) {
      if (graph_.nodes[id].is_map()) fuse_epilogue(id);
    }
  }

  /// A long reduction joins an earlier one over the same elements, if it needs nothing that comes between
  /// them.
  void join_sibling_reductions() {
    std::map<Digest, int> firsts;  // by a load
    for (int id = 0; id < length(graph_.nodes); ++id) {
      if (!is_long_reduction(id)) continue;
      for (const Scalar& access : loads_in(stages_.at(id).stage.term)) {
        if (hint_of(product(graph_.nodes[access->tensor].shape)) < fewest_shared_elements) continue;
        const auto [first, is_new] = firsts.try_emplace(access->digest, id);
        if (is_new || !stages_.contains(first->second) || !can_join_reduction(first->second, id)) continue;
        const Stage sibling = stages_.extract(id).mapped().stage;
        Stage& tuple = stages_.at(first->second).stage;
        tuple.siblings.push_back(sibling.term);
        tuple.stores.push_back(sibling.stores[0]);
        break;
      }
    }
  }

  std::vector<Group> groups(Fuse fuse) {
    std::map<int, std::vector<int>> readers;
    for (const auto& [id, member] : stages_) {
      const bool has_base = graph_.nodes[id].kind == NodeKind::scatter;
      for (const Scalar& access : has_base ? loads_in(graph_.nodes[id].body) : loads_in(member.stage))
        readers[access->tensor].push_back(id);
    }
    std::vector<Group> result;
    while (!stages_.empty()) {
      const int last = stages_.rbegin()->first;
      const std::set<int> members = fuse == Fuse::yes ? grow_rows(last, readers) : std::set{last};
      if (fuse == Fuse::yes && members.size() == 1) join_outputs(last, readers);
      result.push_back(make_group(members));
      for (const int id : members) stages_.erase(id);
    }
    std::ranges::reverse(result);
    std::ranges::stable_sort(result, {}, [&](const Group& group) {
      const int own = group.tensors[group.result()].node;
      return std::pair(!group.prepares, group.step == in_no_loop ? own : last_of_loop_.at(group.step));
    });
    return result;
  }

 private:
  struct Member {
    Stage stage;
    int anchor;  // the node whose axes it runs over
  };

  /// Whether the source needs no memory of its own, and runs when the reader does.
  bool is_private(int source, int reader) const {
    return !pinned_[source] && constants_[source] == constants_[reader] && steps_[source] == steps_[reader];
  }

  void fuse_epilogue(int id) {
    const Node& node = graph_.nodes[id];
    std::vector<Scalar> loads = loads_in(node.body);
    const auto tensor_of = [](const Scalar& access) { return access->tensor; };
    std::ranges::stable_sort(loads, std::greater(), tensor_of);  // the latest has its other operands ready
    for (const Scalar& access : loads) {
      const int source = access->tensor;
      const bool has_result =
          graph_.nodes[source].combines() && graph_.nodes[source].kind != NodeKind::scatter;
      if (!has_result || users_[source].size() != 1 || !is_private(source, id) ||
          std::ranges::count(loads, source, tensor_of) != 1) {
        continue;
      }
      const auto inverse = invert(access, graph_.nodes[source], node);
      if (!inverse) continue;
      const Scalar value =
          replace_loads(node.body, [&](const Scalar& x) { return x == access ? accumulator(x->dtype) : x; });
      Member fused = stages_.extract(source).mapped();
      fused.stage.stores = {{id, *inverse, substitute(value, pair_up(axes_of(node), *inverse))}};
      stages_.at(id) = std::move(fused);
      return;
    }
  }

  /// The graph calls one of float64 or int64 a reduce.
  bool is_contraction(int id) const {
    const auto& [stage, anchor] = stages_.at(id);
    return graph_.nodes[anchor].kind == NodeKind::contract ||
           (stage.term && size_of(stage.term->dtype) == 8 && as_contraction(stage, constants_));
  }

  /// Those along short rows are better in a group of rows.
  bool is_long_reduction(int id) const {
    if (!stages_.contains(id)) return false;
    const auto& [stage, anchor] = stages_.at(id);
    const bool is_short_row = stage.reduced.size() == 1 && works_by_rows(id) &&
                              graph_.nodes[id].shape.back() == 1 &&
                              hint_of(terms_of(stage)) <= longest_fused_row;
    return graph_.nodes[anchor].kind == NodeKind::reduce && !is_contraction(id) && !constants_[id] &&
           steps_[id] == in_no_loop && homes_[id].node == id && !is_short_row;
  }

  bool can_join_reduction(int first, int id) const {
    const Stage& tuple = stages_.at(first).stage;
    const Stage& own = stages_.at(id).stage;
    const auto is_earlier = [&](const Scalar& x) {
      return x->tensor < first || constants_[x->tensor] || graph_.nodes[x->tensor].kind == NodeKind::input;
    };
    const auto is_ready = [&](const Scalar& x) {
      return is_earlier(x) || (x->tensor == first && x->indices == tuple.stores[0].indices);
    };
    return length(tuple.stores) < most_results && own.combine == tuple.combine &&
           own.term->dtype == tuple.term->dtype && extents_of(own.axes) == extents_of(tuple.axes) &&
           extents_of(own.reduced) == extents_of(tuple.reduced) &&

           std::ranges::all_of(loads_in(own.term), is_earlier) &&
           std::ranges::all_of(loads_in(own.stores[0].value), is_ready);
  }

  /// A contraction with weights is left alone, because it needs to be tiled around them. So is one of
  /// integers.
  bool works_by_rows(int id) const {
    const auto& [stage, anchor] = stages_.at(id);
    const auto is_weight = [&](const Scalar& factor) { return is_constant(factor, constants_); };
    const bool has_weights = is_contraction(id) && (is_integer(stage.term->dtype) ||
                                                    std::ranges::any_of(stage.term->operands, is_weight) ||
                                                    has_large_matrix(stage));
    return !has_weights && !apart_.contains(id) && stage.stores.size() == 1 && stage.order == Order::at_end &&
           stage.axes.size() >= 2 && extents_of(stage.axes) == graph_.nodes[id].shape &&
           stage.stores[0].indices == as_indices(stage.axes);
  }

  bool reads_own_row(int reader, int source) const {
    const Stage& stage = stages_.at(reader).stage;
    const std::vector<Sym> row = as_indices({stage.axes.begin(), stage.axes.end() - 1});
    const Shape& shape = graph_.nodes[source].shape;
    if (shape.size() != stage.axes.size()) return false;
    for (size_t axis = 0; axis < row.size(); ++axis) {
      if (shape[axis] != stage.axes[axis].extent) return false;
    }
    return std::ranges::all_of(loads_in(stage), [&](const Scalar& access) {
      return access->tensor != source || std::equal(row.begin(), row.end(), access->indices.begin());
    });
  }

  /// Takes candidates from the latest back, so that all of one's readers have been decided before it.
  std::set<int> grow_rows(int last, const std::map<int, std::vector<int>>& readers) const {
    std::set<int> members{last};
    std::set<int> candidates;
    const auto consider_sources = [&](int id) {
      for (const Scalar& access : loads_in(stages_.at(id).stage)) candidates.insert(access->tensor);
    };
    if (works_by_rows(last)) consider_sources(last);
    for (int cost = 0; !candidates.empty() && members.size() < most_fused_stages && cost < most_fused_cost;) {
      const int id = candidates.extract(std::prev(candidates.end())).value();
      const auto is_served = [&](int reader) {
        return members.contains(reader) && reads_own_row(reader, id);
      };
      if (stages_.contains(id) && is_private(id, last) && works_by_rows(id) &&
          hint_of(graph_.nodes[id].shape.back()) <= longest_fused_row &&
          std::ranges::all_of(readers.at(id), is_served)) {
        members.insert(id);
        cost += cost_of(graph_.nodes[id].body);
        consider_sources(id);
      }
    }
    return members;
  }

  /// The order in memory that is asked of a node, if it is an output that a Map of its own computes.
  std::optional<std::vector<int>> order_of_mapped_output(int id) const {
    const auto output = std::ranges::find(graph_.outputs, id, &Output::node);
    const bool is_mapped = output != graph_.outputs.end() && stages_.contains(id) &&
                           stages_.at(id).stage.kind() == StageKind::map &&
                           stages_.at(id).stage.stores.size() == 1 && homes_[id].node == id &&
                           steps_[id] == in_no_loop;
    return is_mapped ? std::optional(output->order) : std::nullopt;
  }

  /// Gives an output's Map the stores of the outputs that it reads, so that all come from one pass over
  /// memory, as an optimiser's parameter and its moments do.
  void join_outputs(int last, const std::map<int, std::vector<int>>& readers) {
    const std::optional<std::vector<int>> order = order_of_mapped_output(last);
    if (!order) return;
    Member& whole = stages_.at(last);
    const std::vector<Sym> own = as_indices(whole.stage.axes);
    std::vector<int> joined;
    const auto can_join = [&](const Scalar& access, const std::vector<Scalar>& loads) {
      const int id = access->tensor;
      const auto runs_no_earlier = [&](int reader) { return reader >= last || contains(joined, reader); };
      const auto is_other = [&](const Scalar& other) { return other->tensor == id && other != access; };
      return order_of_mapped_output(id) == order && graph_.nodes[id].shape == graph_.nodes[last].shape &&
             access->indices == own && std::ranges::none_of(loads, is_other) &&
             std::ranges::all_of(readers.at(id), runs_no_earlier) && grow_rows(id, readers).size() == 1 &&
             cost_of(whole.stage.stores[0].value) + cost_of(graph_.nodes[id].body) <= most_joined_cost;
    };
    while (length(whole.stage.stores) < most_results) {
      const std::vector<Scalar> loads = loads_in(whole.stage);
      const auto access = std::ranges::find_if(loads, [&](const Scalar& x) { return can_join(x, loads); });
      if (access == loads.end()) break;
      const Store store = stages_.extract((*access)->tensor).mapped().stage.stores[0];
      change_expressions(whole.stage, [&](const Scalar& x) {
        return replace_loads(x, [&](const Scalar& other) { return other == *access ? store.value : other; });
      });
      whole.stage.stores.push_back(store);
      joined.push_back(store.buffer);
    }
    // A result may be written over an input, so all is read before anything is stored.
    for (const Store& store : std::span(whole.stage.stores).subspan(1))
      whole.stage.first.push_back(store.value);
  }

  Group make_group(const std::set<int>& members) const {
    using Role = GroupTensor::Role;
    const int last = *members.rbegin();
    Group group;
    group.prepares = constants_[last];
    group.step = steps_[last];
    const auto local_number = [&](int id) {
      if (const int found = tensor_of_node(group, id); found >= 0) return found;
      Role role = constants_[id] ? Role::constant : Role::read;
      if (members.contains(id)) role = id == last ? Role::result : Role::internal;
      const Node& node = graph_.nodes[id];
      group.tensors.push_back({role, node.dtype, node.shape, first_integers(node.rank()), id, homes_[id]});
      group.tensors.back().bounds = node.is_map() ? bounds_of(node.body) : bounds_of(node.dtype);
      return length(group.tensors) - 1;
    };
    if (const Node& node = graph_.nodes[last]; node.kind == NodeKind::scatter) {
      group.stages.push_back(stage_of({.shape = node.shape, .body = node.body->operands.end()[-2]}, last));
    }
    for (const int id : members) {
      const auto& [stage, anchor] = stages_.at(id);
      group.stages.push_back(stage);
      group.int16_block = std::max(group.int16_block, graph_.nodes[anchor].int16_block);
      for (const int part : {anchor, id})
        group.layers = merged_layers(group.layers, graph_.nodes[part].layers);
    }
    for (Stage& stage : group.stages) {
      change_expressions(stage, [&](const Scalar& x) { return renumber_tensors(x, local_number); });
      stage.stores[0].buffer = local_number(stage.stores[0].buffer);
      for (Store& store : std::span(stage.stores).subspan(1)) {
        group.layers = merged_layers(graph_.nodes[store.buffer].layers, group.layers);
        store.buffer = local_number(store.buffer);
        group.tensors[store.buffer].role = Role::result;
      }
    }
    group.origin =
        joined_origins(graph_.nodes[stages_.at(*members.begin()).anchor].name, graph_.nodes[last].name);
    return group;
  }

  const Graph& graph_;
  const std::set<int>& apart_;
  std::vector<std::vector<int>> users_;
  std::vector<bool> constants_;
  std::vector<bool> pinned_;
  std::vector<Home> homes_;
  std::vector<int> steps_;
  std::map<int, int> last_of_loop_;  // by step
  std::map<int, Member> stages_;     // by the node that each stores
};

}  // namespace

std::vector<Group> form_groups(const Graph& graph, Fuse fuse, const std::set<int>& apart) {
  Fuser fuser(graph, apart);
  if (fuse == Fuse::yes) {
    fuser.fuse_epilogues();
    fuser.join_sibling_reductions();
  }
  return fuser.groups(fuse);
}

}  // namespace strop
