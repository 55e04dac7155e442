#include "support/harness.h"

namespace strop::test {
namespace {

constexpr std::string_view dense_layer = R"(size s0 "batch" from 1 to 64 hint 8
check -s0 + 32 "at most 32 rows"
%0 = input 0 "x \x22quoted\x22\x0a" float32[s0, 2] order [0, 1]
%1 = constant float32[2] {1.5, -2}
%2 = contract float32[s0] add over [2] = mul(%0[i0, r0], %1[r0])
%3 = map "square" float32[s0] = mul($0 = neg(%2[i0]), $0)
output "y" %3 order [0]
)";

TEST(Text, PrintsWhatItParsed) {
  const Graph graph = parse_graph(dense_layer);
  EXPECT_EQ(graph.nodes[0].name, "x \"quoted\"\n");
  EXPECT_EQ(to_string(graph), dense_layer);
}

TEST(Text, AcceptsAByteOrderMarkWindowsLineEndsAndComments) {
  std::string saved = "\xEF\xBB\xBF# a comment\r\n\r\n";
  for (const char letter : dense_layer)
    saved += letter == '\n' ? std::string(" \r\n") : std::string(1, letter);
  EXPECT_EQ(to_string(parse_graph(saved)), dense_layer);
}

TEST(Text, ErrorsNameTheLineOrNode) {
  const auto parsing = [](const std::string& line) {
    return [=] { parse_graph("%0 = input 0 float32[4]\n" + line); };
  };
  EXPECT_THAT(parsing("%1 = map float32[4] = cube(%0[i0])"), fails_with("line 2: unknown operation 'cube'"));
  EXPECT_THAT(parsing("%1 = map float32[4] = neg(%7[i0])"), fails_with("line 2: %7 is not defined"));
  EXPECT_THAT(parsing("%1 = map float32[4] = add(%0[i0], int32(1))"), fails_with("cannot mix"));
  EXPECT_THAT(parsing("%1 = view float32[4] = %0[i0 + 1]"),
              fails_with("%1 (view): index i0 + 1 leaves axis 0"));
  EXPECT_THAT(parsing("%1 = view float32[4] = %0[i0, 0]"), fails_with("2 indices for 1 axes"));
  EXPECT_THAT(parsing("%1 = map int32[4] = neg(%0[i0])"), fails_with("its body has type float32"));
  EXPECT_THAT(parsing("%1 = constant float32[3] {1}"), fails_with("do not fill its shape"));
}

TEST(Text, LimitsAreRefused) {
  const auto repeated = [](const std::string& part, int count) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  };
  const auto parsing = [](const std::string& text) { return [=] { parse_graph(text); }; };
  EXPECT_THAT(parsing("%0 = map float32[] = " + repeated("neg(", 100'000)), fails_with("nested more than"));
  EXPECT_THAT(parsing("%0 = input 0 float32[" + repeated("(", 100'000)), fails_with("nested more than"));
  EXPECT_THAT(parsing("%0 = input 0 float32[" + repeated("1, ", 64) + "1]"), fails_with("65 axes"));
  EXPECT_THAT(parsing("%0 = input 2000000000 float32[]"), fails_with("its number must be"));
}

TEST(Interpreter, ComputesByTheDefinition) {
  Array x = floats({2, 1, 0, 3});
  x.shape = {2, 2};
  EXPECT_TRUE(agree(interpret(parse_graph(dense_layer), {x}, {}), {floats({1, 36})}, 0));
}

}  // namespace
}  // namespace strop::test
