#include "schedule/space.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

/// Random schedules of this algorithm, for the task that multiplies.
CompileOptions with_algorithm(const Algorithm& algorithm, Random& random) {
  const auto choose = [=, &random](const Fused& model, const Task& task) {
    Space space(task.work, model.setting, Breadth::wide);
    space.fix_algorithm(algorithm);
    return Choice{space.sample(random.engine)};
  };
  return {.target = random.pick(targets()), .choose = choose};
}

Value weight_gradient(Sketch& s, const Shape& input, int outputs) {
  return convolution_weight_gradient(s.input(input), s.input({input[0], outputs, input[2], input[3]}),
                                     {outputs, input[1], 3, 3}, {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1);
}

bool has_algorithm(const Compiled& compiled, std::string_view algorithm) {
  return std::ranges::any_of(
      compiled.choices, [&](const Choice& choice) { return algorithm_name(choice.schedule) == algorithm; });
}

TEST(Streamed, IsRightForAnyLengthOfADynamicSum) {
  for (int seed = 0; seed < 8; ++seed) {
    Random random(seed);
    Sketch s;
    const Sym tokens = s.graph.add_size("tokens", 0, largest_size, 1100);
    const Value left = transpose(s.input({tokens, random.between(2, 20)}), 0, 1);
    const Value product = matmul(left, s.input({tokens, random.between(2, 70)}));
    const Compiled compiled = s.compile(product + 1, with_algorithm(StreamedSchedule(), random));
    EXPECT_TRUE(has_algorithm(compiled, "streamed"));
    for (const int64_t size : {0, 1, 300, 1100, 2500})
      EXPECT_TRUE(s.is_right(compiled, {size})) << seed << " " << size;
  }
}

TEST(Streamed, SharesALongSumAmongThreads) {
  Sketch s;
  const Compiled compiled = s.compile(matmul(s.input({12, 1 << 16}), s.input({1 << 16, 16})), {.threads = 8});
  EXPECT_GE(value_of(field<&StreamedSchedule::depth_parts>, compiled.choices.back().schedule), 8);
}

TEST(Winograd, GivesTheWeightGradient) {
  for (int seed = 0; seed < 6; ++seed) {
    Random random(seed);
    Sketch s;
    const Sym batch = s.graph.add_size("batch", 1, largest_size, 2);
    const Shape input{batch, random.between(2, 20), random.between(2, 9), random.between(2, 9)};
    const Compiled compiled = s.compile(weight_gradient(s, input, random.between(2, 20)),
                                        with_algorithm(WinogradSchedule(), random));
    EXPECT_TRUE(has_algorithm(compiled, "winograd"));
    for (const int64_t size : {1, 3}) EXPECT_TRUE(s.is_right(compiled, {size})) << seed << " " << size;
  }
}

TEST(Winograd, IsChosenForTheGradientOfAWideLayer) {
  Sketch s;
  EXPECT_TRUE(has_algorithm(s.compile(weight_gradient(s, {16, 128, 28, 28}, 128)), "winograd"));
}

TEST(Rows, LeaveLargeMatricesToTheirOwnKernels) {
  Sketch s;
  const auto product = [&] { return matmul(s.input({64, 512}), s.input({512, 512})); };
  EXPECT_FALSE(has_algorithm(s.compile(product() + product() + product()), "rows"));
}

}  // namespace
}  // namespace strop::test
