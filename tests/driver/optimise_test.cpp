#include "driver/optimise.h"

#include "runtime/float_mode.h"
#include "support/harness.h"

namespace strop::test {
namespace {

TEST(Optimise, FoldsConstantsInTheStandardModeWhateverTheCallersIs) {
  const Graph graph = parse_graph(R"(
      %0 = constant float32[2] {1e-20, 1}
      %1 = map float32[2] = mul(%0[i0], %0[i0])
      %2 = input 0 float32[2] order [0]
      %3 = map float32[2] = add(%1[i0], %2[i0])
      output "y" %3 order [0])");
  const Graph folded = [&] {
    FloatMode mode;
    mode.flush_denormals(true);
    return optimise(graph, 3);
  }();
  const auto constant = std::ranges::find(folded.nodes, NodeKind::constant, &Node::kind);
  ASSERT_NE(constant, folded.nodes.end());
  EXPECT_NEAR(constant->values.at(0).real, 1e-40, 1e-44);
}

}  // namespace
}  // namespace strop::test
