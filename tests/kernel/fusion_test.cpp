#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

TEST(Fusion, AConvolutionTakesItsNormResidualAndActivation) {
  Sketch s;
  const Value x = s.input({1, 16, 6, 5});
  const Value normed = batch_norm(s.convolve_3x3(x, 16), s.weight({16}), s.weight({16}), s.weight({16}),
                                  exp(s.weight({16})), 0.1);
  const Compiled compiled = s.compile(relu(normed + x));
  EXPECT_EQ(std::ranges::count(compiled.groups, false, &Group::prepares), 1);
  EXPECT_TRUE(s.is_right(compiled));
}

TEST(Fusion, AnEpilogueReachesThroughAReshapeAndATranspose) {
  Sketch s;
  const Value heads = transpose(reshape(matmul(s.input({6, 5}), s.weight({5, 32})), {2, 3, 4, 8}), 1, 2);
  const Compiled compiled = s.compile(gelu(heads, "none"));
  EXPECT_EQ(steps_of(compiled), 1);
  EXPECT_TRUE(s.is_right(compiled));
}

TEST(Fusion, SoftmaxAndLayerNormAreOneKernelEach) {
  Sketch s;
  const Value x = s.input({3, 5, 37});
  EXPECT_EQ(steps_of(s.compile(softmax(x, -1, MaskedRow::nan))), 1);
  EXPECT_EQ(steps_of(s.compile(layer_norm(x + x, -1, s.weight({37}), s.weight({37}), 1e-5))), 1);
}

TEST(Fusion, AttentionNeverStoresItsScores) {
  Sketch s;
  const Sym tokens = s.graph.add_size("tokens", 1, largest_size, 128);
  const Value x = s.input({1, 2, tokens, 16});
  const Compiled compiled = s.compile(attention(x, x, x, {.causal = true}));
  const Phase& phase = compiled.program->plan().run;
  for (const std::vector<Formula>& slot : phase.slots) {  // each query's range of keys
    for (const Formula& bytes : slot) EXPECT_LE(bytes.evaluate(std::array{int64_t{5120}}), 8 * 5120);
  }
  for (const Step& step : phase.steps) {
    const auto scratch = [&](int64_t size) { return step.scratch_bytes.evaluate(std::array{size}); };
    EXPECT_LE(scratch(5120), 10 * scratch(512));
  }
  for (const int64_t size : {1, 19, 70}) {
    const auto runs = [&](const Step& step) { return step.work_items.evaluate(std::array{size}) > 0; };
    EXPECT_EQ(std::ranges::count_if(phase.steps, runs), size == 1 ? 1 : 2) << size;
    EXPECT_TRUE(s.is_right(compiled, {size}));
  }
}

TEST(Fusion, LevelZeroFusesNothing) {
  Sketch s;
  CompileOptions options;
  options.opt_level = 0;
  EXPECT_EQ(steps_of(s.compile(relu(exp(s.input({8}))), options)), 2);
}

TEST(Fusion, ANormOverThePixelsOfAConvolutionRunsAlongItsChannels) {
  Sketch s;
  const Value features = reshape(s.convolve_3x3(s.input({1, 16, 9, 11}), 32), {1, 32, 99});
  const Value normal = reshape(layer_norm(features, -1, {}, {}, 1e-5), {1, 32, 9, 11});
  const Compiled compiled = s.compile(s.convolve_3x3(normal, 16));
  EXPECT_TRUE(std::ranges::none_of(compiled.groups, &Group::works_by_rows));
  EXPECT_TRUE(s.is_right(compiled));
}

TEST(Denormals, AreKeptInAStateWhoseLogarithmTheNextStepTakes) {
  Sketch sketch;
  const ops::Value x = sketch.input({1, 1});
  const auto step = [](const Sym&, const std::vector<ops::Value>& states) {
    return std::vector{states[0] * 0.25, ops::log(states[0])};
  };
  const Compiled compiled = sketch.compile(ops::loop(4, {x, x}, step)[1]);
  const std::vector<Array> inputs{{DType::float32, {1, 1}, {{.real = 0x1p-125}}}};
  EXPECT_TRUE(agree(run(*compiled.program, inputs), interpret(sketch.graph, inputs, {}), 1e-5));
}

}  // namespace
}  // namespace strop::test
