#include <map>

#include "ops/pointwise.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace strop {
namespace {

/// With a larger scale, single products could overflow where the scaled sum does not, or to both signs.
constexpr double largest_scale = 0x1p40;

Scalar is_foldable(const Scalar& scale) {
  const Scalar is_large = apply(Op::less, {literal(scale->dtype, largest_scale), apply(Op::abs, {scale})});
  return whole_number(1) - cast(is_large, DType::int32);
}

/// A node with the values of `x`, which has only the axes of `shape` that those depend on.
ops::Value by_channel(Graph& graph, Shape shape, const Scalar& x) {
  for (const Var& axis : variables(VarKind::axis, shape)) {
    if (!uses(x, axis)) shape[axis.id] = 1;
  }
  return ops::map(graph, shape, [&](const ops::Index&) { return x; });
}

/// The values of `scale`, whose preparation fails unless the `total` of all scales so far can be folded.
Scalar checked(Graph& graph, const Shape& shape, const Scalar& scale, const Scalar& total) {
  if (total->op == Op::literal) return scale;
  const ops::Value value =
      by_channel(graph, shape, scale * cast(whole_number(1) / is_foldable(total), scale->dtype));
  return value(as_indices(variables(VarKind::axis, value.shape())));
}

/// A node that equals Σ data × weights + shift. The expressions are over the node's own axes.
struct Affine {
  Shape reduced;
  Scalar data;
  Scalar weights;
  Scalar shift;  // empty for none
  std::string name;
  std::vector<std::string> layers;
  Scalar scale{};  // the product of all that were folded; until there is one, there is nothing to fold
};

/// Follows each chain of additions and products after a contraction. It adds a folded contraction at every
/// step once there is a scale, and all but the last of those die.
class Folder {
 public:
  explicit Folder(const Graph& graph)
      : graph_(graph), users_(users_of(graph)), old_known_(constant_nodes(graph)) {}

  int operator()(Graph& result, int id, Node node) {
    std::optional<Affine> affine = node.kind == NodeKind::contract ? start(node) : extend(result, node);
    const int new_id =
        affine && affine->scale ? add_folded(result, node.shape, *affine) : result.add(std::move(node));
    constants_.resize(result.nodes.size());
    constants_[new_id] = old_known_[id];
    // A second reader would need the contraction as it was, and so double the work.
    if (affine && users_[id].size() == 1 && !is_output(graph_, id)) affine_[new_id] = *affine;
    return new_id;
  }

 private:
  std::optional<Affine> start(const Node& node) const {
    const std::vector<Scalar>& factors = node.body->operands;
    if (!is_float(node.dtype) || is_constant(factors[0], constants_) || !is_constant(factors[1], constants_))
      return std::nullopt;
    return Affine{node.reduced, factors[0], factors[1], {}, node.name, node.layers};
  }

  std::optional<Affine> extend(Graph& result, const Node& node) const {
    if (node.kind != NodeKind::map || !contains(std::array{Op::add, Op::sub, Op::mul}, node.body->op))
      return std::nullopt;
    Scalar sum = node.body->operands[0];
    Scalar other = node.body->operands[1];
    if (node.body->op != Op::sub && is_constant(sum, constants_)) std::swap(sum, other);
    if (!is_identity(result, sum, node) || !affine_.contains(sum->tensor) || !is_constant(other, constants_))
      return std::nullopt;
    Affine affine = affine_.at(sum->tensor);
    for (const Var& axis : axes_of(node)) {  // the weights must not grow an axis
      if (uses(other, axis) && !uses(affine.weights, axis)) return std::nullopt;
    }
    affine.layers = merged_layers(affine.layers, node.layers);
    if (node.body->op == Op::mul) {
      affine.scale = affine.scale ? affine.scale * other : other;
      if (is_zero(is_foldable(affine.scale))) return std::nullopt;
      const Scalar scale = checked(result, node.shape, other, affine.scale);
      affine.weights = affine.weights * (affine.shift ? other : scale);  // one check is enough

      if (affine.shift) affine.shift = affine.shift * scale;
    } else {
      if (node.body->op == Op::sub) other = apply(Op::neg, {other});
      affine.shift = affine.shift ? affine.shift + other : other;
    }
    return affine;
  }

  static int add_folded(Graph& result, const Shape& shape, const Affine& affine) {
    result.origin = affine.name;
    ops::Value value =
        ops::contract(result, shape, affine.reduced,
                      [&](const ops::Index&, const ops::Index&) { return affine.data * affine.weights; });
    result.nodes[value.id].layers = affine.layers;
    if (affine.shift) {
      value = value + by_channel(result, shape, affine.shift);
      if (!affine.layers.empty()) result.nodes[value.id].layers = {affine.layers.back()};
    }
    result.origin.clear();
    return value.id;
  }

  const Graph& graph_;
  std::vector<std::vector<int>> users_;
  std::vector<bool> old_known_;   // it heeds pins, which `Known` cannot
  std::vector<bool> constants_;   // by new node
  std::map<int, Affine> affine_;  // by new node
};

}  // namespace

Graph fold_affine_maps(const Graph& graph) { return rewrite(graph, Folder(graph)); }

}  // namespace strop
