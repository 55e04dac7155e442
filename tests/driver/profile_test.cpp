#include "driver/profile.h"

#include "driver/explain.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

/// Of the last group.
Traffic traffic_in(const Compiled& compiled, const Schedule& schedule = {},
                   const std::vector<int64_t>& sizes = {}) {
  return traffic_of(compiled.groups.back(), schedule, sizes);
}

TEST(Traffic, AMatmulMovesItsOperandsAndResultAtTheSizesOfTheCall) {
  Sketch s;
  const Value x = s.input({s.graph.add_size("rows", 1, 99, 50), 24});
  const Traffic traffic = traffic_in(s.compile(matmul(x, s.weight({24, 40}))), {}, {7});
  EXPECT_EQ(traffic.weights, 24 * 40 * 4);
  EXPECT_EQ(traffic.activations, 7 * 24 * 4 + 7 * 40 * 4);
}

TEST(Traffic, EachTensorCountsAtItsOwnElementSize) {
  Sketch s;
  const Value mask{&s.graph, s.graph.add_input("mask", DType::boolean, {10, 1}, {0, 1})};
  const Value half{&s.graph, s.graph.add_input("half", DType::float16, {10, 30}, {0, 1})};
  const Compiled compiled = s.compile(where(mask, cast(half, DType::float64), 0.0));
  EXPECT_EQ(traffic_in(compiled).activations, 10 * 1 + 300 * 2 + 300 * 8);
}

TEST(Traffic, ALookupMovesItsRowsAndNotItsTable) {
  Sketch s;
  const Value ids{&s.graph, s.graph.add_input("ids", DType::int64, {5}, {0})};
  const Traffic traffic = traffic_in(s.compile(take(s.weight({1000, 16}), 0, {ids}, Negative{})));
  EXPECT_EQ(traffic.weights, 5 * 16 * 4);
  EXPECT_EQ(traffic.activations, 5 * 8 + 5 * 16 * 4);
}

TEST(Traffic, WhatStaysInsideAKernelIsDynamic) {
  Sketch s;
  EXPECT_EQ(traffic_in(s.compile(softmax(s.input({6, 50}), -1, MaskedRow::nan))).activations, 2 * 6 * 50 * 4);
}

TEST(Traffic, WinogradHasLargerWeightsAndFewerOperations) {
  Sketch s;
  const Compiled compiled = s.compile(s.convolve_3x3(s.input({1, 16, 10, 12}), 32));
  const Schedule winograd{WinogradSchedule{{}, 4}};
  EXPECT_EQ(traffic_in(compiled).weights, (9 * 16 * 32 + 32) * 4);
  EXPECT_EQ(traffic_in(compiled, winograd).weights, (36 * 16 * 32 + 32) * 4);
  EXPECT_EQ(traffic_in(compiled, winograd).activations, (16 + 32) * 10 * 12 * 4);
  const Workload work = workload_of(compiled.groups.back());
  EXPECT_EQ(executed_operations(work, {}), 2 * 10 * 12 * 9 * 16 * 32);
  EXPECT_EQ(executed_operations(work, winograd), 2 * 3 * 3 * 36 * 16 * 32);
}

TEST(Timeline, AStepIsTimedByWhoeverSeesItsEndFirst) {
  // Thread 0 loses its core during step 0, and wakes when thread 2 has done everything.
  const Timeline timeline{{},
                          {{{0, 1, 10, 11, 30}, {1, 0, 30, 30, 30}, {1, 0, 30, 30, 30}},
                           {},
                           {{0, 3, 10.5, 13, 13}, {1, 4, 13, 18, 18}, {1, 4, 18, 20, 20}}}};
  EXPECT_THAT(seconds_by_step(timeline, 2), testing::ElementsAre(3, 7));
}

TEST(Layers, AKernelListsAllThatWasFoldedInlinedOrFusedIntoIt) {
  Sketch s;
  const Value x = s.input({1, 16, 6, 5});
  s.graph.origin = "conv";
  Value y = s.convolve_3x3(x, 16);
  s.graph.origin = "norm";
  y = batch_norm(y, s.weight({16}), s.weight({16}), s.weight({16}), s.weight({16}), 2);
  s.graph.origin = "residual";
  y = y + x;
  s.graph.origin = "activation";
  y = relu(y);
  EXPECT_THAT(summarise(s.compile(y)).back().layers,
              testing::ElementsAre("conv", "norm", "residual", "activation"));
}

}  // namespace
}  // namespace strop::test
