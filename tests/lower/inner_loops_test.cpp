#include "driver/explain.h"
#include "support/harness.h"

namespace strop::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// The assembly of the first loop that multiplies, in a matmul of these sizes.
std::string inner_loop(int rows, int depth, int columns, const char* target, const char* right = "weight 0") {
  const Graph graph = parse_graph(fmt::format(R"(
%0 = input 0 float32[{0}, {1}]
%1 = {3} float32[{1}, {2}]
%2 = contract float32[{0}, {2}] add over [{1}] = mul(%0[i0, r0], %1[r0, i1])
output "y" %2)",
                                              rows, depth, columns, right));
  Random random(0);
  const Compiled compiled =
      compile_with(graph, random_arrays(random, graph, NodeKind::weight), {.target = target});
  const std::string code = source_of(compiled, "asm");
  const size_t first = code.find("vfmadd");
  require(first != std::string::npos, "nothing is multiplied for {}", target);
  const size_t start = code.rfind(".LBB", first);
  return code.substr(start, code.find("\tj", first) - start);
}

TEST(InnerLoops, AMatmulNeitherShiftsNorMultipliesIntegers) {
  for (const char* target : {"x86-64-v3", "x86-64-v4"}) {
    for (const char* right : {"input 1", "weight 0"})
      EXPECT_THAT(inner_loop(96, 512, 192, target, right), Not(ContainsRegex("shl|imul"))) << target;
  }
}

TEST(InnerLoops, UnrolledStepsKeepTheirSumsInRegisters) {
  for (const char* target : {"x86-64-v3", "x86-64-v4"}) {
    for (const int depth : {30, 64}) EXPECT_THAT(inner_loop(96, depth, 64, target), Not(spills())) << target;
  }
}

TEST(InnerLoops, AWindowPrefetchesOnlyPlanesBeyondTheSecondCache) {
  for (const int planes : {1, 96}) {
    const Graph graph = parse_graph(fmt::format(R"(
%0 = input 0 float32[{0}, 129, 129]
%1 = reduce float32[{0}, 64, 64] max over [3, 3] = %0[i0, 2*i1 + r0, 2*i2 + r1]
output "y" %1)",
                                                planes));
    Compiled compiled = compile_with(graph, {}, {.threads = 1});
    EXPECT_THAT(source_of(compiled, "llvm"),
                testing::Conditional(planes > 1, HasSubstr("prefetch"), Not(HasSubstr("prefetch"))));
    Random random(0);
    const std::vector<Array> inputs = random_arrays(random, graph, NodeKind::input);
    EXPECT_TRUE(agree(run(*compiled.program, inputs), interpret(graph, inputs, {}), 0));
  }
}

}  // namespace
}  // namespace strop::test
