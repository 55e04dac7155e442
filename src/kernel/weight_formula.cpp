#include "kernel/weight_formula.h"

#include <cmath>

#include "ir/bounds.h"

namespace strop {
namespace {

/// The lengths that are looked for in blocks of steps that share a scale.
constexpr int64_t smallest_block = 16;
constexpr int64_t largest_block = 1024;
/// Beyond this, computing a weight costs more than reading it would.
constexpr int deepest_formula = 5;

}  // namespace

Scalar narrowest(const Scalar& x) {
  Scalar inner = unwidened(x);
  for (const DType dtype : {DType::int8, DType::uint8, DType::int16}) {
    if (fits(inner, dtype)) return cast(inner, dtype);
  }
  return inner;
}

int64_t WeightFormula::block_of(const Scalar& x) const {
  if (!uses(x, axis_)) return axis_.extent.constant();
  for (int64_t size = largest_block; size >= smallest_block; size /= 2) {
    const Var block{VarKind::counter, 0, ceil_div(axis_.extent, size)};
    const Var within{VarKind::counter, 1, size};
    if (!uses(substitute(x, {{axis_, Sym(block) * size + within}}), within)) return size;
  }
  return 1;
}

bool WeightFormula::takes_nibbles(const Scalar& x) const {
  const Interval bounds = bounds_of(unwidened(x));
  return axis_.extent % nibbles_of_a_word == 0 &&
         (lies_within(bounds, nibble_of(DType::int8)) || lies_within(bounds, nibble_of(DType::uint8))) &&
         block_of(x) == 1;
}

bool WeightFormula::is_computed(const Scalar& x, int depth) const {
  return cost_of_operands(x, depth).bytes < cost_as_part(x).bytes;
}

PanelCost WeightFormula::cost(const Scalar& x, int depth) const {
  return std::min(cost_as_part(x), cost_of_operands(x, depth),
                  [](const PanelCost& a, const PanelCost& b) { return a.bytes < b.bytes; });
}

PanelCost WeightFormula::cost_as_part(const Scalar& x) const {
  if (x->op == Op::literal) return {.bytes = 0, .parts = 0};
  const int converts = is_float(x->dtype) ? 1 : 0;
  if (takes_nibbles(x)) return {.bytes = 0.5, .operations = 2 + converts};
  const DType dtype = narrowest(x)->dtype;
  const auto block = static_cast<double>(block_of(x));
  const int widens = dtype == DType::float16 ? 1 : 1 + converts;
  return {.bytes = size_of(dtype) / block, .operations = block > 1 || size_of(dtype) == 4 ? 0 : widens};
}

PanelCost WeightFormula::cost_of_operands(const Scalar& x, int depth) const {
  const bool is_arithmetic = contains(std::array{Op::cast, Op::add, Op::sub, Op::mul, Op::fma}, x->op);
  if (!is_arithmetic || depth == deepest_formula || is_half(x->dtype) || block_of(x) != 1)
    return {.bytes = HUGE_VAL};
  PanelCost total{.bytes = 0, .operations = 1, .parts = 0};
  for (const Scalar& operand : x->operands) {
    const PanelCost own = cost(operand, depth + 1);
    total = {total.bytes + own.bytes, total.operations + own.operations, total.parts + own.parts};
  }
  return total;
}

bool has_formula(const Contraction& sum) {
  return sum.multiplier.steps == 1 && !sum.multiplier.is_wide() && sum.b_is_constant && !sum.depth.empty() &&
         WeightFormula(sum.depth.back()).block_of(sum.b) == 1;
}

PanelCost panel_cost(const Contraction& sum) {
  if (has_formula(sum)) return WeightFormula(sum.depth.back()).cost(sum.b, 0);
  const int bytes = sum.multiplier.steps * size_of(sum.multiplier.b);
  return {.bytes = static_cast<double>(bytes), .operations = bytes < 4 ? 1 : 0};
}

}  // namespace strop
