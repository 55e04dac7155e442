#include "kernel/denormals.h"

namespace strop {
namespace {

/// These turn a denormal into an ordinary number, and zero into an infinity or the like.
bool magnifies(const Scalar& x) {
  return x->op == Op::log || x->op == Op::call || x->dtype == DType::float64;
}

/// These can tell the two apart as well, but activations and softmax are full of them.
bool discerns(const Scalar& x) {
  const bool tests = x->op == Op::div || x->op == Op::sqrt || x->op == Op::bits || x->dtype == DType::boolean;
  return tests && !x->operands.empty() && is_float(x->operands[0]->dtype);
}

bool multiplies(const Scalar& x) {
  return is_float(x->dtype) &&
         (x->op == Op::mul || x->op == Op::fma || (x->op >= Op::exp && x->op <= Op::cos));
}

}  // namespace

bool may_flush_denormals(const Kernel& kernel) {
  const auto has = [&](bool (*property)(const Scalar&)) {
    bool found = false;
    for (Stage stage : kernel.stages) {
      change_expressions(stage, [&](const Scalar& whole) {
        visit(whole, [&](const Scalar& x) { found = found || property(x); });
        return whole;
      });
    }
    return found;
  };
  const bool contracts =
      std::ranges::any_of(kernel.stages, [](const Stage& stage) { return stage.tiling.has_value(); });
  return !kernel.prepares && has(multiplies) && !has(magnifies) && (contracts || !has(discerns));
}

}  // namespace strop
