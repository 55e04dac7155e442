#include "ops/assertion.h"

#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "runtime/faults.h"

namespace strop::ops {

Value checked(Value x, Value holds) {
  const Value broken = cast(logical_not(holds), DType::int32);
  const Value any_broken =
      holds.rank() == 0 ? broken : reduce(Op::max, broken, axes_from(holds, 0), KeepDims::no);
  const Value lookup =
      cast(where(less(number_like(broken, 0), any_broken), number_like(broken, -1), 0), DType::int64);
  return map(*x.graph, x.shape(), [&](const Index& i) {
    ScalarNode access = *x(i);
    access.operands = {lookup({})};
    access.limits = {assertion_limit};
    return Scalar(std::move(access));
  });
}

Value is_within(Value x, double low, double high) {
  return less_equal(number_like(x, low), x) & less_equal(x, number_like(x, high));
}

}  // namespace strop::ops
