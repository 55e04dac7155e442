#include <cfloat>
#include <cmath>
#include <numbers>

#include "ir/arithmetic.h"
#include "runtime/special.h"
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

TEST_P(Numerics, HalfTypesLoadRoundAndStoreExactly) {
  for (const DType half : {DType::float16, DType::bfloat16}) {
    Array every{half, {1 << 16}, {}};
    std::vector<double> near;  // each value, the tie above it, and the tie's neighbours
    for (uint32_t bits = 0; bits < (1 << 16); ++bits) {
      const uint32_t next = bits + 1;
      const double value = every.values.emplace_back(read_element(&bits, half, 0)).real;
      const auto tie = static_cast<float>((value + read_element(&next, half, 0).real) / 2);
      near.insert(near.end(), {value, tie, std::nextafter(tie, INFINITY), std::nextafter(tie, -INFINITY)});
    }
    near.insert(near.end(), {65519.9, 65520, 1e9, -1e38, 3.4e38, 1e-30});
    EXPECT_TRUE(is_exact("map float32[s0] = cast(float32, %0[i0])", {every}));
    EXPECT_TRUE(is_exact(fmt::format("map {0}[s0] = cast({0}, %0[i0])", name_of(half)), {floats(near)}));
  }
}

TEST_P(Numerics, NarrowIntegersWrap) {
  const Array x =
      integers({0, 1, -1, 127, 128, 200, -129, 255, 256, 40000, -40000, 3'000'000'000, -3'000'000'000});
  for (const char* name : {"uint8", "int8", "uint16", "int16", "uint32"}) {
    const std::vector<Array> narrow = compute(fmt::format("map {0}[s0] = cast({0}, %0[i0])", name), {x});
    EXPECT_TRUE(is_exact(fmt::format("map {0}[s0] = cast({0}, %0[i0])", name), {x})) << name;
    EXPECT_TRUE(is_exact("map int64[s0] = cast(int64, max(mul(%0[i0], %0[i0]), neg(%0[i0])))", narrow))
        << name;
    EXPECT_TRUE(is_exact(fmt::format("reduce {}[] min over [s0] = %0[r0]", name), narrow)) << name;
  }
}

TEST_P(Numerics, SortingIsStableForEveryLength) {
  Random random(0);
  for (const int count : {1, 2, 3, 15, 16, 17, 100, 1000}) {
    std::vector<int64_t> keys(count);
    std::ranges::generate(keys, [&] { return random.between(-9, 9); });
    if (count == 100) std::ranges::sort(keys, std::greater());  // each beats all before it
    for (const char* kept : {"s0", "min(s0, 5)"}) {
      for (const char* key : {"%0[r0]", "cast(int32, %0[r0])"}) {
        EXPECT_TRUE(is_exact(fmt::format("sort int64[{}] add over [s0] = {}", kept, key), {integers(keys)}))
            << kept << " of " << count << " by " << key;
      }
    }
  }
}

TEST_P(Numerics, AScatterOutOfRangeIsAnError) {
  const std::string node = "scatter int64[3] add over [s0] = update[d0]{%0[r0] < 3}(int64(0), int64(1))";
  EXPECT_TRUE(agree(compute(node, {integers({2, 0, 2})}), {integers({1, 0, 2})}, 0));
  EXPECT_THAT([&] { compute(node, {integers({2, 3})}); }, fails_with<InputError>("out of range"));
}

/// Floats from the whole range, `step` apart as bits, and those at which a function changes its ways.
std::vector<double> spread_floats(uint64_t step) {
  std::vector<double> values{0.0, -0.0, HUGE_VAL, -HUGE_VAL, NAN, 88.72, 88.73, -87.33, 1e-45};
  for (const double size : {0.5, 1.0, 1.0000001, 1.41, 2.0, 3.0, 10.0, 127.0, 251.5, 16777215.0})
    values.insert(values.end(), {size, -size});
  for (uint64_t bits = 0; bits < (uint64_t{1} << 32); bits += step)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return values;
}

bool is_within(int units, double got, double exact) {
  const auto expected = static_cast<float>(exact);
  if (std::isnan(expected)) return std::isnan(got);
  const double unit = std::nextafter(std::abs(expected), INFINITY) - std::abs(expected);
  return std::signbit(got) == std::signbit(expected) &&
         (got == expected || std::abs(got - expected) <= std::max<double>(units * unit, FLT_MIN));
}

TEST_P(Numerics, StridedLoadsThatShareAMaskStayWithinTheirTensor) {
  for (int rows = 1; rows <= 9; ++rows) {
    for (int stride = 2; stride <= 4; ++stride) {
      const Graph graph = parse_graph(fmt::format(R"(
          %0 = input 0 float32[{0}, {1}] order [0, 1]
          %1 = map float32[{0}] = add(%0[i0, 0], %0[i0, {2}])
          output "y" %1 order [0])",
                                                  rows, stride, stride - 1));
      Random random(rows);
      const std::vector<Array> x = random_arrays(random, graph, NodeKind::input);
      EXPECT_TRUE(agree(run(*compile_with(graph, {}, {GetParam()}).program, x), interpret(graph, x, {}), 0));
    }
  }
}

TEST_P(Numerics, RemaindersAreExact) {
  const std::vector<double> values = spread_floats(30'000'001);
  std::vector<double> dividends;
  std::vector<double> divisors;
  for (const double divisor : values) {
    dividends.insert(dividends.end(), values.begin(), values.end());
    divisors.insert(divisors.end(), values.size(), divisor);
  }
  const std::vector inputs{floats(dividends), floats(divisors)};
  const Array rests = compute("map float32[s0] = call(fmod, %0[i0], %1[i0])", inputs)[0];
  for (size_t i = 0; i < rests.values.size(); ++i) {
    const double a = inputs[0].values[i].real;
    const double b = inputs[1].values[i].real;
    ASSERT_TRUE(is_within(0, rests.values[i].real, std::fmod(a, b))) << a << " % " << b;
  }
}

TEST_P(Numerics, FunctionsAreWithinEightUnitsInTheLastPlace) {
  std::vector<double> values = spread_floats(10007);
  for (int zero = 1; zero < 1 << 20; zero += 7) values.push_back(zero * std::numbers::pi / 2);
  const Array x = floats(values);
  const std::map<std::string, double (*)(double)> functions{
      {"exp", std::exp},   {"log", std::log},   {"erf", std::erf},         {"tanh", std::tanh},
      {"sin", std::sin},   {"cos", std::cos},   {"round", std::nearbyint}, {"atan", std::atan},
      {"exp2", std::exp2}, {"acos", std::acos}, {"sinh", std::sinh},       {"erfinv", special::inverse_erf}};
  for (const auto& [name, function] : functions) {
    const std::string start = op_named(name) ? name + "(" : "call(" + name + ", ";
    const Array y = compute(fmt::format("map float32[s0] = {}%0[i0])", start), {x})[0];
    for (size_t i = 0; i < values.size(); ++i) {
      const double given = x.values[i].real;
      const double flushed = std::abs(given) < FLT_MIN && name != "log" ? std::copysign(0.0, given) : given;
      ASSERT_TRUE(is_within(8, y.values[i].real, function(given)) ||
                  is_within(8, y.values[i].real, function(flushed)))
          << name << "(" << x.values[i].real << ") is " << y.values[i].real;
    }
  }
}

TEST_P(Numerics, PowersAndAnglesAreWithinTheirBounds) {
  const std::vector<double> values = spread_floats(10'000'019);
  std::vector<double> firsts;
  std::vector<double> seconds;
  for (const double value : values) {
    firsts.insert(firsts.end(), values.size(), value);
    seconds.insert(seconds.end(), values.begin(), values.end());
  }
  const std::vector<Array> x{floats(firsts), floats(seconds)};
  const Array powers = compute("map float32[s0] = call(pow, %0[i0], %1[i0])", x)[0];
  const Array angles = compute("map float32[s0] = call(atan2, %0[i0], %1[i0])", x)[0];
  for (size_t i = 0; i < firsts.size(); ++i) {
    const double a = x[0].values[i].real;
    const double b = x[1].values[i].real;
    ASSERT_TRUE(is_within(1, powers.values[i].real, std::pow(a, b))) << a << " to the " << b;
    ASSERT_TRUE(is_within(8, angles.values[i].real, std::atan2(a, b))) << a << " over " << b;
  }
  EXPECT_TRUE(agree(compute("map float32[s0] = call(pow, %0[i0], %1[i0])",
                            {floats({10, 10, -3, 81, 7}), floats({2, 9, 13, 0.25, 8})}),
                    {floats({100, 1e9, -1594323, 3, 5764801})}, 0));
}

TEST_P(Numerics, NanSurvivesMinAndMaxFromEitherSide) {
  const std::vector<Array> inputs{floats({NAN, 1, NAN, -2, 3}), floats({1, NAN, NAN, 5, -HUGE_VAL})};
  EXPECT_TRUE(is_exact("map float32[s0] = max(%0[i0], %1[i0])", inputs));
  EXPECT_TRUE(is_exact("map float32[s0] = min(%0[i0], %1[i0])", inputs));
  EXPECT_TRUE(is_exact("map float32[s0] = max(%0[i0], float32(0))", inputs));
  EXPECT_TRUE(is_exact("reduce float32[] max over [s0] = %1[r0]", inputs));
}

/// A vector of float64 takes two registers, of which a row of three leaves one unused.
TEST_P(Numerics, AShortPaddedRowIsNotReadPastItsEnd) {
  const std::string text = R"(
%0 = input 0 float64[16, 3]
%1 = reduce float64[3] add over [3, 16] = when([i0 + r0 - 1, -i0 - r0 + 3], %0[r1, i0 + r0 - 1], float64(0))
output "y" %1)";
  Random random(0);
  const std::vector<Array> inputs{random_array(random, DType::float64, {16, 3})};
  EXPECT_TRUE(
      agree(run(text, inputs, {.target = GetParam()}), interpret(parse_graph(text), inputs, {}), 1e-12));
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
