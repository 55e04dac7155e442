#include "kernel/layout.h"
#include "plan/slots.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

TEST(Slots, LiveBuffersNeverShareOne) {
  Random random(0);
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(300);
  for (int step = 0; step < 300; ++step)
    lifetimes.push_back({random.between(1, 1000), step, step + random.between(0, 5)});
  const std::vector<int> slots = assign_slots(lifetimes);
  EXPECT_LE(*std::ranges::max_element(slots), 5);
  for (size_t a = 0; a < slots.size(); ++a) {
    for (size_t b = 0; b < a; ++b)
      ASSERT_TRUE(slots[a] != slots[b] || lifetimes[b].last < lifetimes[a].first);
  }
}

/// Conversions of layout do not count, since whether they pay depends on the processor.
int copies_in(const Compiled& compiled) {
  const auto is_copy = [](const Group& group) {
    return !group.prepares && !group.stages[0].term && group.origin != conversion_origin;
  };
  return static_cast<int>(std::ranges::count_if(compiled.groups, is_copy));
}

TEST(Concat, ConvolutionsWriteStraightIntoIt) {
  Sketch s;
  const ops::Value x = s.input({2, 16, 5, 5});
  const ops::Value inner = ops::concat({ops::relu(s.convolve_3x3(x, 16)), s.convolve_3x3(x, 5)}, 1);
  const Compiled compiled = s.compile(s.convolve_3x3(ops::concat({s.convolve_3x3(x, 20), inner}, 1), 16));
  EXPECT_EQ(copies_in(compiled), 0);
  EXPECT_TRUE(s.is_right(compiled));
}

TEST(Concat, APartThatHasAPlaceAlreadyIsCopied) {
  Sketch s;
  const ops::Value x = s.input({1, 16, 5, 5});
  const ops::Value y = s.convolve_3x3(x, 16);
  const Compiled compiled = s.compile(ops::concat({y, x, y}, 1));
  EXPECT_EQ(copies_in(compiled), 2);
  EXPECT_TRUE(s.is_right(compiled));
}

TEST(Loops, TheInputsMatmulRunsOnceAndTheRestForEachStep) {
  Sketch s;
  const ops::Value x = s.input({s.graph.add_size("time", 1, 100, 8), 2, 7});
  const ops::Value state = s.input({1, 2, 16});
  const Compiled compiled = s.compile(
      ops::recur(ops::Cell::lstm, x, {state, state}, {s.weight({64, 7}), s.weight({64, 16})}, false).outputs);
  std::vector<bool> repeated;
  for (const Group& group : compiled.groups) {
    if (group.stages[0].term) repeated.push_back(group.step != in_no_loop);
  }
  EXPECT_THAT(repeated, testing::ElementsAre(false, true));
  EXPECT_TRUE(s.is_right(compiled, {1}));
  EXPECT_TRUE(s.is_right(compiled, {13}));
}

TEST(Loops, OneThatNothingReadsIsDropped) {
  Sketch s;
  const ops::Value x = s.input({3, 1, 4});
  ops::recur(ops::Cell::tanh, x, {s.input({1, 1, 4})}, {s.weight({4, 4}), s.weight({4, 4})}, false);
  EXPECT_EQ(steps_of(s.compile(-x)), 1);
}

TEST(Layouts, ImagesBetweenConvolutionsAreChannelsLast) {
  Sketch s;
  const Compiled compiled =
      s.compile(s.convolve_3x3(ops::relu(s.convolve_3x3(s.input({2, 16, 5, 5}), 16)), 16));
  const Group& first = compiled.groups.front();
  EXPECT_THAT(first.tensors[first.result()].order, testing::ElementsAre(0, 2, 3, 1));
}

}  // namespace
}  // namespace strop::test
