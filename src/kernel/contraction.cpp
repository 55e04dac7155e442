#include "kernel/contraction.h"

namespace strop {
namespace {

/// The column is the last axis that only `b` uses. Nothing if there is none.
std::optional<Contraction> sort_axes(const Stage& stage, const Scalar& left, const Scalar& right) {
  const auto is_column = [&](const Var& axis) { return uses(right, axis) && !uses(left, axis); };
  const auto column = std::find_if(stage.axes.rbegin(), stage.axes.rend(), is_column);
  if (column == stage.axes.rend()) return std::nullopt;
  Contraction sum{.a = left, .b = right, .column = *column, .depth = {}};
  for (const Var& axis : stage.axes) {
    if (axis.extent != 1 && axis != *column) (uses(right, axis) ? sum.batch : sum.rows).push_back(axis);
  }
  std::ranges::copy_if(stage.reduced, std::back_inserter(sum.depth),
                       [](const Var& axis) { return axis.extent != 1; });
  return sum;
}

bool is_fixed(const Var& axis) { return axis.extent.is_constant(); }

}  // namespace

std::optional<Contraction> as_contraction(const Stage& stage, const std::vector<bool>& constants) {
  if (!stage.term || !stage.siblings.empty() || stage.combine != Op::add || stage.term->op != Op::mul ||
      stage.order != Order::at_end) {
    return std::nullopt;
  }
  const Scalar& a = stage.term->operands[0];
  const Scalar& b = stage.term->operands[1];
  const bool prefer_swapped = is_constant(a, constants) && !is_constant(b, constants);
  std::optional<Contraction> sum = prefer_swapped ? sort_axes(stage, b, a) : sort_axes(stage, a, b);
  // Weights that have no axis of their own would leave each packed element of the other factor used once.
  if (!sum && is_constant(a, constants) == is_constant(b, constants)) sum = sort_axes(stage, b, a);
  if (!sum) return std::nullopt;
  const std::optional<Multiplier> multiplier = multiplier_for(sum->a, sum->b);
  if (!multiplier) return std::nullopt;
  sum->multiplier = *multiplier;
  sum->b_is_constant = is_constant(sum->b, constants) && is_fixed(sum->column) &&
                       std::ranges::all_of(sum->batch, is_fixed) && std::ranges::all_of(sum->depth, is_fixed);
  // Packing on each call what only one row reads would double the work.
  return sum->b_is_constant || !sum->rows.empty() ? sum : std::nullopt;
}

Scalar padded_b(const Contraction& sum, const Sym& column) {
  return when({sum.column.extent - 1 - column}, substitute(sum.b, {{sum.column, column}}),
              literal(sum.b->dtype, 0.0));
}

bool is_moved_by_sizes(const Scalar& factor) {
  bool is_moved = false;
  visit(factor, [&](const Scalar& x) { is_moved = is_moved || uses_sizes(x->indices); });
  return is_moved;
}

bool may_stream(const Contraction& sum) {
  return !sum.b_is_constant && sum.multiplier.steps == 1 && !sum.depth.empty();
}

}  // namespace strop
