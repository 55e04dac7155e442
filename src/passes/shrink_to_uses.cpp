#include <map>

#include "ir/loops.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

/// A node is cut down only to this share of an axis, or less. A halo that grows from layer to layer ends
/// there.
constexpr double largest_kept_share = 0.875;

/// The positions first + step × k of an axis, for k below `count`.
struct Slice {
  Sym first;
  int64_t step = 1;
  Sym count = 1;
};

/// The positions that an index takes while its reader's axes run. Nothing unless it is affine in those.
std::optional<Slice> positions_of(const Sym& index) {
  std::vector<Var> axes;
  visit_variables(index, [&](const Var& variable) {
    if (variable.kind != VarKind::size && !contains(axes, variable)) axes.push_back(variable);
  });
  Slice slice{index, 0, 0};
  Sym reach = 0;
  for (const Var& axis : axes) {
    const Sym stride = stride_of(index, axis).value_or(0);
    if (!stride.is_constant() || stride == 0 || axis.kind == VarKind::lookup ||
        !never_negative(axis.extent - 1))
      return std::nullopt;
    slice.first = substitute(slice.first, {{axis, stride.constant() > 0 ? 0 : axis.extent - 1}});
    slice.step = std::gcd(slice.step, stride.constant());
    reach = reach + std::abs(stride.constant()) * (axis.extent - 1);
  }
  slice.step = std::max<int64_t>(slice.step, 1);
  slice.count = reach / slice.step + 1;
  return slice;
}

/// The least slice that has both.
std::optional<Slice> hull(const Slice& a, const Slice& b) {
  if (a.first == b.first && a.step == b.step && a.count == b.count) return a;
  const Sym gap = b.first - a.first;
  const Sym gap_at_end = gap + b.step * (b.count - 1) - a.step * (a.count - 1);
  if (!gap.is_constant() || !gap_at_end.is_constant()) return std::nullopt;
  const Sym first = a.first + std::min<int64_t>(gap.constant(), 0);
  const Sym last = a.first + a.step * (a.count - 1) + std::max<int64_t>(gap_at_end.constant(), 0);
  return Slice{first, 1, last - first + 1};
}

/// Decides from the last node back, so that each sees what its readers have become.
class Shrinker {
 public:
  explicit Shrinker(Graph graph)
      : graph_(std::move(graph)),
        users_(users_of(graph_)),
        constants_(constant_nodes(graph_)),
        pinned_(pinned_nodes(graph_)),
        steps_(steps_of(graph_)) {}

  Graph run() {
    for (int id = length(graph_.nodes) - 1; id >= 0; --id) {
      if (may_shrink(id)) shrink(id);
    }
    return rewrite(graph_, [](Graph& result, int /*id*/, Node node) { return result.add(std::move(node)); });
  }

 private:
  /// A bad index or divisor fails the call wherever it is, so a node that has any is computed whole.
  bool may_shrink(int id) const {
    const Node& node = graph_.nodes[id];
    const auto runs_with_it = [&](int user) {
      return steps_[user] == steps_[id] && graph_.nodes[user].kind <= NodeKind::sort;
    };
    return (node.is_map() || node.is_reduction()) && !pinned_[id] && !constants_[id] &&
           !may_fault(node.body) && !users_[id].empty() && std::ranges::all_of(users_[id], runs_with_it);
  }

  /// What all readers read of one axis, if that is much less than the axis.
  std::optional<Slice> used_part(const std::vector<Scalar>& loads, int axis, const Sym& size) const {
    std::optional<Slice> all = positions_of(loads[0]->indices[axis]);
    for (size_t i = 1; i < loads.size() && all; ++i) {
      const std::optional<Slice> own = positions_of(loads[i]->indices[axis]);
      all = own ? hull(*all, *own) : own;
    }
    if (!all) return all;
    const Sym last = all->first + all->step * (all->count - 1);
    if (all->step == 1 && all->first.is_constant() && last.is_constant() &&
        size.is_constant()) {  // within its padding
      all->first = max(all->first, 0);
      all->count = min(last, size - 1) - all->first + 1;
    } else if (!never_negative(all->first) || !never_negative(size - 1 - last)) {
      return std::nullopt;
    }
    const bool is_small =
        (all->count == 1 && size != 1) ||
        static_cast<double>(hint_of(all->count)) <= largest_kept_share * static_cast<double>(hint_of(size));
    return is_small && never_negative(all->count - 1) && !moves_with_a_loop(*all) ? all : std::nullopt;
  }

  bool moves_with_a_loop(const Slice& slice) const {
    return std::ranges::any_of(sizes_in({slice.first, slice.count}),
                               [&](int size) { return contains(steps_, size); });
  }

  /// Weights are packed once only if no size moves them.
  bool indexes_weights(const Node& node, const Var& axis) const {
    return node.is_reduction() && std::ranges::any_of(loads_in(node.body), [&](const Scalar& access) {
             return constants_[access->tensor] && uses(access, axis);
           });
  }

  void shrink(int id) {
    std::vector<Scalar> loads;
    for (const int user : users_[id]) {
      std::ranges::copy_if(loads_in(graph_.nodes[user].body), std::back_inserter(loads),
                           [&](const Scalar& access) { return access->tensor == id; });
    }
    if (loads.empty()) return;
    Node& node = graph_.nodes[id];
    std::map<int, Slice> slices;  // by axis
    Substitution values;
    for (const Var& axis : axes_of(node)) {
      const std::optional<Slice> slice = used_part(loads, axis.id, axis.extent);
      if (!slice || (uses_sizes({slice->first, slice->count}) && indexes_weights(node, axis))) continue;
      slices[axis.id] = *slice;
      node.shape[axis.id] = slice->count;
      values.emplace_back(axis, slice->first + slice->step * Var{VarKind::axis, axis.id, slice->count});
    }
    if (slices.empty()) return;
    node.body = substitute(node.body, values);
    for (const int user : users_[id]) {
      Scalar& body = graph_.nodes[user].body;
      body = replace_loads(body, [&](const Scalar& access) {
        if (access->tensor != id) return access;
        ScalarNode moved = *access;
        for (const auto& [axis, slice] : slices)
          moved.indices[axis] = (moved.indices[axis] - slice.first) / slice.step;
        return Scalar(std::move(moved));
      });
    }
  }

  Graph graph_;
  std::vector<std::vector<int>> users_;
  std::vector<bool> constants_;
  std::vector<bool> pinned_;
  std::vector<int> steps_;
};

}  // namespace

Graph shrink_to_uses(const Graph& graph) { return Shrinker(graph).run(); }

}  // namespace strop
