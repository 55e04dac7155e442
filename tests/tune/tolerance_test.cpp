#include "ops/linear.h"
#include "support/sketch.h"
#include "tune/bench.h"

namespace strop::test {
namespace {

using namespace ops;

/// Of two matmuls: the first in float32, and the second in `hidden`.
double tolerance_with(DType input, DType hidden) {
  Sketch s;
  const Value x{&s.graph, s.graph.add_input("x", input, {32, 64}, first_integers(2))};
  const Value first = matmul(cast(x, DType::float32) / 255, s.weight({64, 64}));
  const Value y = matmul(cast(first, hidden), cast(s.weight({64, 64}), hidden));
  s.graph.outputs = {{"y", y.id, first_integers(y.rank())}};
  return tolerance_of_model(fuse(optimise(s.graph, 3), 3, make_target("x86-64-v3", 1)));
}

TEST(ToleranceOfAModel, IsThatOfFloatsWhereOnlyTheInputIsRounded) {
  for (const DType input : {DType::float32, DType::uint8, DType::float16})
    EXPECT_EQ(tolerance_with(input, DType::float32), worker::float_tolerance);
}

TEST(ToleranceOfAModel, IsWiderWhereASumIsRoundedAndSummedAgain) {
  EXPECT_GT(tolerance_with(DType::float32, DType::bfloat16), 100 * worker::float_tolerance);
}

}  // namespace
}  // namespace strop::test
