#include "runtime/float_mode.h"

#include <cmath>

#include "support/harness.h"

namespace strop::test {
namespace {

constexpr double denormal = 0x1p-140;

std::vector<Array> mapped(const std::string& body, const Array& x) {
  return run(
      fmt::format("%0 = input 0 float32[1] order [0]\n%1 = map float32[1] = {}\noutput \"y\" %1 order [0]",
                  body),
      {x});
}

double value_of(const std::string& body, double x) { return mapped(body, floats({x}))[0].values[0].real; }

TEST(FloatMode, AProductThatIsAddedLaterTakesDenormalsForZero) {
  const std::vector<Array> sums = run(R"(
      %0 = input 0 float32[1] order [0]
      %1 = map float32[1] = mul(%0[i0], float32(3))
      %2 = map float32[64] = add(%1[0], %0[0])
      output "y" %2 order [0])",
                                      {floats({denormal})});
  EXPECT_EQ(sums[0].values[0].real, denormal);
}

TEST(FloatMode, TheyStayWhereZeroWouldBeFarFromRight) {
  EXPECT_EQ(value_of("neg(%0[i0])", denormal), -denormal);
  EXPECT_EQ(value_of("mul(%0[i0], float32(3))", denormal), 3 * denormal);
  EXPECT_EQ(value_of("div(mul(%0[i0], float32(3)), %0[i0])", denormal), 3);
  EXPECT_NEAR(value_of("log(mul(%0[i0], float32(3)))", denormal), std::log(3 * denormal), 1e-4);
}

TEST(FloatMode, ACallersOwnNeitherMattersNorChanges) {
  const Compiled compiled = compile_with(parse_graph(R"(
      %0 = input 0 float32[2] order [0]
      %1 = map float32[2] = mul(%0[i0], %0[i0])
      output "y" %1 order [0])"),
                                         {});
  const std::array<float, 2> x{1 + 0x1p-23F, 0x1p100F};
  const std::array<int64_t, 1> shape{2};
  const uint32_t usual = FloatMode::control();
  constexpr uint32_t overflow_is_masked = FloatMode::usual & 0x400;  // Arm cores do not trap
  for (const uint32_t mode :
       {usual, usual | FloatMode::flushing,
        (usual | FloatMode::rounding_up) & ~(overflow_is_masked | FloatMode::raised_flags)}) {
    std::array<float, 2> y{};
    FloatMode::set_control(mode);
    compiled.program->run(
        std::array{TensorView{x.data(), DType::float32, shape}},
        [&](int, std::span<const int64_t>) { return y.data(); }, Team::own);
    const uint32_t after = FloatMode::control();
    FloatMode::set_control(usual);
    EXPECT_EQ(after, mode);
    EXPECT_THAT(y, testing::ElementsAre(1 + 0x1p-22F, INFINITY));
  }
}

}  // namespace
}  // namespace strop::test
