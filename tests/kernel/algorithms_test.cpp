#include "kernel/algorithms.h"

#include "driver/explain.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

TEST(Depthwise, RunsAlongTheChannelsWithPackedWeightsAndNoCopyOfItsInput) {
  Sketch s;
  const ops::Value x = s.convolve_3x3(s.input({2, 16, 6, 5}), 24);
  const ops::Value y =
      ops::convolution(x, s.weight({24, 1, 3, 3}), std::nullopt, {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 24);
  const Compiled compiled = s.compile(s.convolve_3x3(y, 16));
  // On some processors a conversion of the input comes first.
  const size_t middle = compiled.groups.size() - 2;
  const Implementation depthwise =
      implement(compiled.groups[middle], compiled.choices[middle].schedule, compiled.target);
  EXPECT_THAT(to_string(depthwise), testing::AllOf(testing::HasSubstr("packed float32[216]"),
                                                   testing::Not(testing::HasSubstr("shared"))));
  EXPECT_TRUE(s.is_right(compiled));
}

TEST(Winograd, EveryTileIsRightOnEveryTarget) {
  for (const std::string& target : targets()) {
    for (const int tile : {2, 3, 4}) {
      Sketch s;
      CompileOptions options;
      options.target = target;
      options.choose = [&](const Fused&, const Task& task) {
        const auto found = std::ranges::find(
            task.leaders, tile, std::bind_front(value_of, field<&WinogradSchedule::winograd_tile>));
        EXPECT_NE(found, task.leaders.end());
        return found != task.leaders.end() ? Choice{*found} : task.choice;
      };
      EXPECT_TRUE(s.is_right(s.compile(relu(s.convolve_3x3(s.input({1, 17, 7, 5}), 19)), options)))
          << target << tile;
    }
  }
}

TEST(Reductions, AreSplitOnlyWhereTheBlocksResultsAreSmall) {
  const auto is_split = [](const std::function<Value(Sketch&)>& terms) {
    Sketch s;
    return !s.compile(reduce(Op::max, terms(s), {0}, KeepDims::no)).program->plan().run.slots.empty();
  };
  EXPECT_TRUE(is_split([](Sketch& s) { return s.input({1024, 64, 64}); }));
  EXPECT_FALSE(is_split([](Sketch& s) { return s.input({1024, 64, 1}) - s.input({1024, 1, 64}); }));
}

TEST(Reductions, GiveLargeMomentsInOnePassWithoutCancellation) {
  for (const std::vector<int64_t>& axes : {std::vector<int64_t>{0, 1}, {0, 2}}) {
    Sketch s;
    const Compiled compiled = s.compile(variance(s.input({33, 64, 65}) + 100, axes, 1, KeepDims::no));
    const auto is_tuple = [](const Group& group) { return !group.stages[0].siblings.empty(); };
    EXPECT_TRUE(std::ranges::any_of(compiled.groups, is_tuple));
    EXPECT_TRUE(s.is_right(compiled));
  }
}

TEST(Reductions, OverRowsOfATableGatherNothing) {
  for (const std::string& target : targets()) {
    for (const int terms : {4, 8, 40}) {
      Sketch s;
      const Value ids = cast(less(s.input({5, terms}), s.input({5, terms})), DType::int64) * 7;
      const Value rows = take(s.input({9, 37}), 0, {ids}, Negative::is_error);
      const Compiled compiled =
          s.compile(reduce(Op::add, s.input({5, terms, 1}) * rows, {1}, KeepDims::no), {.target = target});
      EXPECT_THAT(source_of(compiled, "llvm"), testing::Not(testing::HasSubstr("gather"))) << target << terms;
      EXPECT_TRUE(s.is_right(compiled)) << target << terms;
    }
  }
}

TEST(Transposes, GatherNothing) {
  for (const std::string& target : targets()) {
    Sketch s;
    const Sym rows = s.graph.add_size("rows", 1, largest_size, 100);
    const Compiled compiled = s.compile(permute(s.input({rows, 3, 37}), {2, 1, 0}) + 1, {.target = target});
    EXPECT_THAT(source_of(compiled, "llvm"), testing::Not(testing::HasSubstr("gather")));
    for (const int64_t size : {1, 16, 21, 300}) EXPECT_TRUE(s.is_right(compiled, {size})) << target << size;
  }
}

}  // namespace
}  // namespace strop::test
