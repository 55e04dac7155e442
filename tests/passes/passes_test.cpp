#include "passes/passes.h"

#include "support/harness.h"

namespace strop::test {
namespace {

template <class Pass>
void expect_rewrite(Pass pass, const std::string& before, const std::string& after) {
  EXPECT_EQ(to_string(remove_dead_nodes(pass(parse_graph(before)))), to_string(parse_graph(after)));
}

Graph inline_maps(const Graph& graph) { return inline_nodes(graph, Inline::maps); }

TEST(Passes, EqualNodesMergeAndDeadOnesGo) {
  expect_rewrite(merge_duplicates, R"(
    %0 = input 0 float32[4]
    %1 = map float32[4] = exp(%0[i0])
    %2 = map float32[4] = log(%0[i0])
    %3 = map float32[4] = exp(%0[i0])
    %4 = map float32[4] = add(%1[i0], %3[i0])
    output "y" %4)",
                 R"(
    %0 = input 0 float32[4]
    %1 = map float32[4] = exp(%0[i0])
    %2 = map float32[4] = add(%1[i0], %1[i0])
    output "y" %2)");
}

TEST(Passes, SmallConstantsFold) {
  expect_rewrite(fold_constants, R"(
    %0 = constant float32[2] {1, 2}
    %1 = reduce float32[] add over [2] = %0[r0]
    %2 = map float32[2] = mul(%0[i0], %1[])
    output "y" %2)",
                 R"(
    %0 = constant float32[2] {3, 6}
    output "y" %0)");
}

const std::string scaled_layer = R"(
    %0 = input 0 float32[5, 3]
    %1 = weight 0 float32[3, 4]
    %2 = weight 1 float32[4]
)";
const std::string shift_then_scale = R"(
    %3 = contract float32[5, 4] add over [3] = mul(%0[i0, r0], %1[r0, i1])
    %4 = map float32[5, 4] = sub(%3[i0, i1], %2[i1])
    %5 = map float32[5, 4] = mul(%4[i0, i1], %2[i1])
    output "y" %5
)";

TEST(Passes, AnAffineMapFoldsIntoTheWeights) {
  expect_rewrite(fold_affine_maps, scaled_layer + shift_then_scale,
                 scaled_layer + R"(
    %3 = map float32[1, 4] = mul(%2[i1], cast(float32, div(int32(1), )"
                                "sub(int32(1), cast(int32, less(float32(1099511627776), abs(%2[i1])))))))"
                                R"(
    %4 = contract float32[5, 4] add over [3] = mul(%0[i0, r0], mul(%1[r0, i1], %2[i1]))
    %5 = map float32[1, 4] = mul(neg(%2[i1]), %3[0, i1])
    %6 = map float32[5, 4] = add(%4[i0, i1], %5[0, i1])
    output "y" %6)");
}

TEST(Passes, AContractionWithAnotherUseKeepsItsWeights) {
  const std::string graph = scaled_layer + shift_then_scale + "output \"raw\" %3";
  expect_rewrite(fold_affine_maps, graph, graph);
}

TEST(Passes, AValueUsedTwiceInOneExpressionIsInlinedOnce) {
  expect_rewrite(inline_maps, R"(
    %0 = input 0 float32[2, 3]
    %1 = view float32[6] = %0[i0 / 3, i0 % 3]
    %2 = map float32[6] = exp(%1[i0])
    %3 = map float32[6] = neg(%2[i0])
    %4 = map float32[6] = mul(%2[i0], %3[i0])
    output "y" %4)",
                 R"(
    %0 = input 0 float32[2, 3]
    %1 = map float32[6] = mul($0 = exp(%0[i0 / 3, i0 % 3]), neg($0))
    output "y" %1)");
}

TEST(Passes, ASliceMovesUpThroughTheNodesThatAllowIt) {
  expect_rewrite(shrink_to_uses, R"(
    %0 = input 0 float32[9, 3]
    %1 = weight 0 float32[3, 4]
    %2 = scan float32[9, 3] add over [] = %0[i0, i1]
    %3 = contract float32[9, 4] add over [3] = mul(%2[i0, r0], %1[r0, i1])
    %4 = reduce float32[9] max over [4] = %3[i0, r0]
    %5 = map float32[2, 4] = sub(%3[3 * i0 + 5, i1], %4[3 * i0 + 5])
    output "y" %5)",
                 R"(
    %0 = input 0 float32[9, 3]
    %1 = weight 0 float32[3, 4]
    %2 = scan float32[9, 3] add over [] = %0[i0, i1]
    %3 = contract float32[2, 4] add over [3] = mul(%2[3 * i0 + 5, r0], %1[r0, i1])
    %4 = reduce float32[2] max over [4] = %3[i0, r0]
    %5 = map float32[2, 4] = sub(%3[i0, i1], %4[i0])
    output "y" %5)");
}

TEST(Passes, ANodeThatCanFailIsComputedWhole) {
  const std::string graph = R"(
    %0 = input 0 int32[9]
    %1 = map int32[9] = div(int32(7), %0[i0])
    %2 = map int32[2] = add(%1[i0], %1[i0 + 1])
    output "y" %2)";
  expect_rewrite(shrink_to_uses, graph, graph);
}

TEST(Passes, ABroadcastMapIsNotRecomputed) {
  const std::string graph = R"(
    %0 = input 0 float32[4]
    %1 = map float32[4] = exp(%0[i0])
    %2 = map float32[9, 4] = neg(%1[i1])
    output "y" %2)";
  expect_rewrite(inline_maps, graph, graph);
}

TEST(Passes, ALargeMaskIsComputedByEachReader) {
  const auto masked = [](int n) {
    return fmt::format(R"(
      %0 = input 0 float32[2, {0}, {0}]
      %1 = input 1 bool[{0}]
      %2 = map bool[{0}, {0}] = and(less_equal(index(i1), index(i0)), %1[i1])
      %3 = map float32[{0}, {0}] = select(%2[i0, i1], float32(0), float32(-9))
      %4 = map float32[2, {0}, {0}] = add(%0[i0, i1, i2], %3[i1, i2])
      %5 = map float32[2, {0}, {0}] = sub(%0[i0, i1, i2], %3[i1, i2])
      output "y" %4
      output "z" %5)",
                       n);
  };
  EXPECT_EQ(inline_maps(parse_graph(masked(1024))).nodes.size(), 4);
  EXPECT_EQ(inline_maps(parse_graph(masked(128))).nodes.size(), 5);
}

TEST(Passes, ABatchedMatmulGetsItsAxesBack) {
  expect_rewrite(absorb_reshapes, R"(
    %0 = input 0 float32[6, 5]
    %1 = contract float32[6, 6] add over [5] = mul(%0[i0, r0], %0[i1, r0])
    %2 = view float32[2, 3, 6] = %1[3*i0 + i1, i2]
    output "y" %2)",
                 R"(
    %0 = input 0 float32[6, 5]
    %1 = contract float32[2, 3, 6] add over [5] = mul(%0[3*i0 + i1, r0], %0[i2, r0])
    output "y" %1)");
}

TEST(Passes, AnInputThatIsAnOutputIsCopied) {
  expect_rewrite(own_outputs, "%0 = input 0 float32[4]\noutput \"y\" %0",
                 "%0 = input 0 float32[4]\n%1 = view float32[4] = %0[i0]\noutput \"y\" %1");
}

}  // namespace
}  // namespace strop::test
