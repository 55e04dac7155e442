#include "kernel/ranges.h"

#include "ir/bounds.h"

namespace strop {

std::vector<Sym> conditions_of(const Scalar& term, Op combine, PaddedProducts products) {
  if (term->op == Op::when && term->operands[1] == identity_of(combine, term->dtype)) return term->indices;
  if (combine != Op::add) return {};
  if (term->op == Op::cast) return conditions_of(term->operands[0], combine, products);
  if (pads_with_zeros(term)) return term->indices;
  if (term->op != Op::mul || products == PaddedProducts::stay) return {};
  std::vector<Sym> all;
  for (const Scalar& factor : term->operands) {
    const Scalar narrow = unwidened(factor);
    if (pads_with_zeros(narrow)) all.insert(all.end(), narrow->indices.begin(), narrow->indices.end());
  }
  return all;
}

Scalar assuming(const Scalar& term, const std::vector<Sym>& conditions) {
  if (conditions.empty()) return term;
  return transform(term, [&](ScalarNode node) {
    if (node.op != Op::when) return Scalar(std::move(node));
    std::erase_if(node.indices, [&](const Sym& condition) { return contains(conditions, condition); });
    return node.indices.empty() ? node.operands[0] : Scalar(std::move(node));
  });
}

std::optional<Range> narrowed(const Range& range, const Var& axis, const Sym& condition) {
  const Sym stride = stride_of(condition, axis).value_or(0);
  if (!stride.is_constant() || stride == 0) return std::nullopt;
  const Sym rest = condition - stride * axis;
  if (stride.constant() > 0) return Range{max(range.first, ceil_div(-rest, stride)), range.end};
  return Range{range.first, min(range.end, rest / -stride + 1)};
}

}  // namespace strop
