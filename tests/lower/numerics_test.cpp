#include <cfloat>
#include <cmath>

#include "support/harness.h"

namespace strop::test {
namespace {

class Numerics : public testing::TestWithParam<std::string> {
 protected:
  /// Compiles one node over a vector %0, and a second vector %1 if there is one.
  static std::vector<Array> compute(const std::string& node, const std::vector<Array>& inputs) {
    CompileOptions options;
    options.target = GetParam();
    return run(text_of(node, inputs), inputs, options);
  }

  static testing::AssertionResult is_exact(const std::string& node, const std::vector<Array>& inputs) {
    return agree(compute(node, inputs), interpret(parse_graph(text_of(node, inputs)), inputs, {}), 0);
  }

  static std::string text_of(const std::string& node, const std::vector<Array>& inputs) {
    std::string text = "size s0 \"n\" from 1 to 10000000 hint 64\n";
    for (size_t i = 0; i < inputs.size(); ++i)
      text += fmt::format("%{0} = input {0} {1}[s0]\n", i, name_of(inputs[i].dtype));
    return text + fmt::format("%{0} = {1}\noutput \"y\" %{0}", inputs.size(), node);
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, Numerics, testing::ValuesIn(targets()));

TEST_P(Numerics, FunctionsAreWithinEightUnitsInTheLastPlace) {
  std::vector<double> values{0.0, -0.0, HUGE_VAL, -HUGE_VAL, NAN, 88.72, 88.73, -87.33, 1e-45};
  for (uint64_t bits = 0; bits < (uint64_t{1} << 32); bits += 10007)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  const Array x = floats(values);
  const std::map<std::string, double (*)(double)> functions{
      {"exp", std::exp}, {"log", std::log}, {"erf", std::erf}, {"tanh", std::tanh}};
  for (const auto& [name, function] : functions) {
    const Array y = compute(fmt::format("map float32[s0] = {}(%0[i0])", name), {x})[0];
    for (size_t i = 0; i < values.size(); ++i) {
      const double got = y.values[i].real;
      const auto expected = static_cast<float>(function(x.values[i].real));
      const double allowed =
          std::max<double>(8 * (std::nextafter(std::abs(expected), INFINITY) - std::abs(expected)), FLT_MIN);
      ASSERT_TRUE(std::isfinite(expected) ? std::abs(got - expected) <= allowed
                                          : got == expected || (std::isnan(got) && std::isnan(expected)))
          << name << "(" << x.values[i].real << ") is " << got << ", not " << expected;
    }
  }
}

TEST_P(Numerics, NanSurvivesMinAndMaxFromEitherSide) {
  const std::vector<Array> inputs{floats({NAN, 1, NAN, -2, 3}), floats({1, NAN, NAN, 5, -HUGE_VAL})};
  EXPECT_TRUE(is_exact("map float32[s0] = max(%0[i0], %1[i0])", inputs));
  EXPECT_TRUE(is_exact("map float32[s0] = min(%0[i0], %1[i0])", inputs));
  EXPECT_TRUE(is_exact("map float32[s0] = max(%0[i0], float32(0))", inputs));
  EXPECT_TRUE(is_exact("reduce float32[] max over [s0] = %1[r0]", inputs));
}

TEST_P(Numerics, UnusedLanesStayOutOfAReduction) {
  EXPECT_TRUE(is_exact("reduce float32[] max over [s0] = %0[r0]", {floats({-3, -2, -5})}));
  EXPECT_TRUE(is_exact("reduce int64[] min over [s0] = %0[r0]", {integers({3, 2, 5})}));
}

TEST_P(Numerics, ALongSumDoesNotDrift) {
  const std::vector<Array> x{floats(std::vector<double>(1'000'003, 0.7))};
  EXPECT_NEAR(compute("reduce float32[] add over [s0] = %0[r0]", x)[0].values[0].real, 700002.1, 7);
}

TEST_P(Numerics, IntegerDivisionTruncatesAndNeverTraps) {
  const std::string divide = "map int64[s0] = div(%0[i0], %1[i0])";
  EXPECT_TRUE(is_exact(divide, {integers({7, -7, 7, INT64_MIN}), integers({2, 2, -2, -1})}));
  EXPECT_THAT([&] { compute(divide, {integers({1, 2}), integers({1, 0})}); },
              fails_with<InputError>("division by zero"));
}

TEST_P(Numerics, AnIndexOutOfRangeFailsTheCall) {
  const std::string gather = "map float32[s0] = %0[d0]{%1[i0] < s0}";
  EXPECT_TRUE(is_exact(gather, {floats({5, 6, 7}), integers({2, 0, 2})}));
  for (const int64_t index : {int64_t{3}, int64_t{-1}, INT64_MAX}) {
    EXPECT_THAT([&] { compute(gather, {floats({5, 6, 7}), integers({0, index, 0})}); },
                fails_with<InputError>("index out of range"));
  }
}

}  // namespace
}  // namespace strop::test
