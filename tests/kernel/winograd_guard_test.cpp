#include "ops/convolution.h"
#include "support/random_graph.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

const Window same_size{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};

/// A convolution, or its weight gradient, under a random schedule of Winograd's.
struct Convolution {
  Convolution(int seed, bool is_gradient) : random(seed) {
    const bool is_free = random.one_in(3);
    const Sym height = is_free ? sketch.graph.add_size("height", 1, 64, 11) : Sym(random.between(9, 13));
    const int channels = random.pick<int>({8, 19});
    const int filters = random.pick<int>({5, 32, 37});
    const Value x = sketch.input({2, channels, height, random.between(8, 11)});
    const Shape filter{filters, channels, 3, 3};
    const Value y = is_gradient
                        ? convolution_weight_gradient(x, sketch.input({2, filters, height, x.size(3)}),
                                                      filter, same_size, 1)
                        : convolution(x, random.one_in(2) ? sketch.weight(filter) : sketch.input(filter),
                                      std::nullopt, same_size, 1);
    sketch.graph.outputs = {{"y", y.id, first_integers(4)}};
    sketch.weights = random_arrays(random, sketch.graph, NodeKind::weight);
    inputs = random_arrays(random, sketch.graph, NodeKind::input, {11});
  }

  /// Of any filter, whose padding keeps the sizes.
  Convolution(int seed, const Shape& taps, const Shape& sizes, int dilation) : random(seed) {
    Shape padding;
    for (const Sym& count : taps) padding.push_back(count / 2 * dilation);
    const Window window{taps, Shape(taps.size(), 1), Shape(taps.size(), dilation), padding, padding};
    const int64_t groups = 1 + seed % 2;
    Shape shape{1, 16 * groups};
    Shape filter{random.pick<int>({5, 37}) * groups, 16};
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    filter.insert(filter.end(), taps.begin(), taps.end());
    const Value y =
        convolution(sketch.input(shape), random.one_in(3) ? sketch.input(filter) : sketch.weight(filter),
                    std::nullopt, window, groups);
    sketch.graph.outputs = {{"y", y.id, first_integers(y.rank())}};
    sketch.weights = random_arrays(random, sketch.graph, NodeKind::weight);
    inputs = random_arrays(random, sketch.graph, NodeKind::input);
  }

  Array& second_factor() { return sketch.weights.empty() ? inputs[1] : sketch.weights[0]; }

  /// Sets the pixels of the first image from `first` to `last`, along both axes.
  static void fill_square(Array& images, int first, int last, double value) {
    const int64_t plane = images.shape[2] * images.shape[3];
    for (int64_t i = 0; i < images.shape[1] * plane; ++i) {
      const auto [low, high] = std::minmax({i % plane / images.shape[3], i % images.shape[3]});
      if (low >= first && high <= last) images.values[i].real = static_cast<float>(value);
    }
  }

  /// Each result is within `tolerance` times the sum of its own products' magnitudes.
  testing::AssertionResult is_right(double tolerance) {
    const auto choose = [&](const Fused& model, const Task& task) {
      Choice choice = random_choice(random, model, task);
      while (task.work.image && !choice.schedule.is<WinogradSchedule>())
        choice = random_choice(random, model, task);
      used_winograd = used_winograd || choice.schedule.is<WinogradSchedule>();
      return choice;
    };
    const Compiled compiled =
        compile_with(sketch.graph, sketch.weights, {.target = random.pick(targets()), .choose = choose});
    if (!used_winograd) return testing::AssertionFailure() << "Winograd was not offered";
    const auto magnitudes = [](std::vector<Array> arrays) {
      for (Array& array : arrays) {
        for (Number& value : array.values) value.real = std::abs(value.real);
      }
      return arrays;
    };
    const Array expected = interpret(sketch.graph, inputs, sketch.weights)[0];
    const Array scales = interpret(sketch.graph, magnitudes(inputs), magnitudes(sketch.weights))[0];
    for (const std::vector<Array>& got : run_in_each_way(*compiled.program, sketch.weights, inputs)) {
      for (size_t i = 0; i < expected.values.size(); ++i) {
        const double a = got[0].values[i].real;
        const double b = expected.values[i].real;
        if (std::isfinite(b) ? std::abs(a - b) <= tolerance * scales.values[i].real
                             : a == b || (std::isnan(a) && std::isnan(b)))
          continue;
        return testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
      }
    }
    return testing::AssertionSuccess();
  }

  Random random;
  Sketch sketch;
  std::vector<Array> inputs;
  bool used_winograd = false;
};

const std::vector<double> odd_values{0, 1e-9, -9999, 1e6, 1e30, HUGE_VAL, NAN};

TEST(WinogradGuard, KeepsOddValuesToTheirOwnWindows) {
  for (int seed = 0; seed < 2 * length(odd_values); ++seed) {
    Convolution convolution(seed, false);
    Convolution::fill_square(convolution.inputs[0], 2 + seed % 2, 6, odd_values[seed / 2]);
    EXPECT_TRUE(convolution.is_right(1e-5)) << "seed " << seed;
  }
}

TEST(WinogradGuard, ServesLargeDilatedLongAndGroupedFiltersToo) {
  const std::vector<std::tuple<Shape, Shape, int>> forms{
      {{3, 3}, {9, 13}, 2}, {{3, 3}, {5, 7}, 6},       {{5, 5}, {9, 7}, 1}, {{4, 7}, {6, 9}, 2},
      {{7}, {50}, 1},       {{3, 3, 3}, {3, 6, 5}, 1}, {{11}, {83}, 3},     {{1, 7}, {3, 20}, 1}};
  for (int seed = 0; const auto& [taps, sizes, dilation] : forms) {
    Convolution convolution(seed, taps, sizes, dilation);
    Array& x = convolution.inputs[0];
    const int64_t pixels = length(x.values) / x.shape[1];
    for (int64_t channel = 0; channel < x.shape[1]; ++channel)
      x.values[channel * pixels + pixels / 3].real = static_cast<float>(odd_values[3 + seed % 4]);
    EXPECT_TRUE(convolution.is_right(1e-5)) << "form " << seed++;
  }
}

TEST(WinogradGuard, KeepsAnInfiniteWeightInfinite) {
  Convolution convolution(0, false);
  convolution.second_factor().values[4].real = HUGE_VAL;
  EXPECT_TRUE(convolution.is_right(1e-5));
}

TEST(WinogradGuard, KeepsWholeNumbersAndBinaryFractionsExact) {
  for (int seed = 0; seed < 6; ++seed) {
    Convolution convolution(seed, false);
    for (Number& x : convolution.inputs[0].values) x.real = convolution.random.between(0, 255);
    for (Number& w : convolution.second_factor().values)
      w.real =
          seed % 2 == 0 ? convolution.random.between(-100, 100) : convolution.random.between(-8, 8) / 4096.0;
    EXPECT_TRUE(convolution.is_right(0)) << "seed " << seed;
  }
}

TEST(WinogradGuard, KeepsMaskedPixelsOutOfTheWeightGradient) {
  for (int seed = 0; seed < length(odd_values); ++seed) {
    Convolution gradient(seed, true);
    Convolution::fill_square(gradient.inputs[0], 3, 5, odd_values[seed]);
    Convolution::fill_square(gradient.inputs[1], 2, 6, 0);
    EXPECT_TRUE(gradient.is_right(1e-4)) << "seed " << seed;
  }
}

bool offers_winograd_before(const std::function<Value(Value)>& rest) {
  Sketch s;
  const Value y = rest(s.convolve_3x3(s.input({1, 16, 8, 8}), 16));
  s.graph.outputs = {{"y", y.id, first_integers(y.rank())}};
  const Fused model = fuse(optimise(s.graph, 3), 3, make_target("x86-64-v3", 1));
  return std::ranges::any_of(model.tasks, [](const Task& task) { return task.work.image.has_value(); });
}

TEST(VisibleRounding, RulesWinogradOut) {
  const Window pool{{2, 2}, {2, 2}, {1, 1}, {0, 0}, {0, 0}};
  EXPECT_FALSE(offers_winograd_before([](Value x) { return less(x, 0); }));
  EXPECT_FALSE(offers_winograd_before([](Value x) { return cast(relu(x) * 255, DType::uint8); }));
  EXPECT_FALSE(offers_winograd_before([](Value x) { return pointwise(Op::round, {x}); }));
  EXPECT_FALSE(offers_winograd_before([](Value x) { return 1 / x; }));
  EXPECT_FALSE(offers_winograd_before([&](Value x) { return equal(max_pool(x, same_size), x); }));
  EXPECT_FALSE(offers_winograd_before([&](Value x) { return less(max_pool(x, pool), 1); }));
}

TEST(VisibleRounding, LeavesItToActivationsAndNorms) {
  EXPECT_TRUE(offers_winograd_before([](Value x) { return leaky_relu(x, 0.1); }));
  EXPECT_TRUE(offers_winograd_before([](Value x) { return elu(x, 1); }));
  EXPECT_TRUE(offers_winograd_before(
      [](Value x) { return silu(layer_norm(x, 2, std::nullopt, std::nullopt, 1e-5)); }));
  EXPECT_TRUE(offers_winograd_before([](Value x) { return log_softmax(x, 1); }));
  EXPECT_TRUE(offers_winograd_before([](Value x) { return less(mean(x, {2, 3}, KeepDims::no), 0); }));
}

}  // namespace
}  // namespace strop::test
