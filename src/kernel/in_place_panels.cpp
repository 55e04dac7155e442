#include "kernel/in_place_panels.h"

#include "ir/bounds.h"

namespace strop {
namespace {

/// Rows that are further apart share too few sets of L1.
constexpr int64_t longest_row = 128;

}  // namespace

bool lies_in_panels(const Group& group, const Stage& product, int width) {
  if (product.reduced.size() != 1 || product.term->op != Op::mul || product.combine != Op::add) return false;
  const Var& column = product.axes.back();
  const Scalar b = unwidened(product.term->operands[1]);
  if (!is_plain_load(b) || !is_float(b->dtype) || uses(product.term->operands[0], column)) return false;
  const GroupTensor& tensor = group.tensors[b->tensor];
  const Var panel{VarKind::local, -2, ceil_div(column.extent, width)};
  const Var within{VarKind::local, -3, width};
  const std::vector<Sym> indices = substitute(b, {{column, Sym(panel) * width + within}})->indices;
  for (size_t i = 0; i < indices.size() && column.extent % width != 0; ++i) {
    if (uses(indices[i], within) && !never_negative(tensor.shape[i] - 1 - indices[i])) return false;
  }
  const Sym offset = offset_in(tensor, indices);
  const std::optional<Sym> row = stride_of(offset, product.reduced[0]);
  return tensor.role != GroupTensor::Role::internal && stride_of(offset, within) == 1 && row &&
         never_negative(longest_row - *row);
}

}  // namespace strop
