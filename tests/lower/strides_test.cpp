#include "driver/explain.h"
#include "support/harness.h"

namespace strop::test {
namespace {

TEST(Strides, AMatmulsInnerLoopNeitherShiftsNorMultipliesIntegers) {
  const Graph graph = parse_graph(R"(
%0 = input 0 float32[96, 512]
%1 = input 1 float32[512, 192]
%2 = contract float32[96, 192] add over [512] = mul(%0[i0, r0], %1[r0, i1])
output "y" %2)");
  for (const char* target : {"x86-64-v3", "x86-64-v4"}) {
    const Compiled compiled = compile_with(graph, {}, {.target = target});
    const std::string code = source_of(compiled, "asm");
    const size_t first = code.find("vfmadd");
    ASSERT_NE(first, std::string::npos) << target;
    const size_t start = code.rfind(".LBB", first);
    EXPECT_THAT(code.substr(start, code.find("\tj", first) - start),
                testing::Not(testing::ContainsRegex("shl|imul")));
  }
}

}  // namespace
}  // namespace strop::test
