#include "driver/explain.h"
#include "support/random_graph.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

Window square(int stride, int padding, int dilation = 1) {
  return {{}, {stride, stride}, {dilation, dilation}, {padding, padding}, {padding, padding}};
}

Value pointwise_layer(Sketch& s, Value x, int channels) {
  return convolution(x, s.weight({channels, x.size(1), 1, 1}), s.weight({channels}), square(1, 0), 1);
}

Value inverted_residual(Sketch& s, Value x, int taps, int stride) {
  const Value wide = relu(pointwise_layer(s, x, 32));
  const Value mixed =
      relu(convolution(wide, s.weight({32, 1, taps, taps}), std::nullopt, square(stride, taps / 2), 32));
  const Value narrow = pointwise_layer(s, mixed, static_cast<int>(x.size(1).constant()));
  return stride == 1 ? narrow + x : narrow;
}

int pipelines_in(const Compiled& compiled) {
  return static_cast<int>(
      std::ranges::count_if(compiled.groups, [](const Group& group) { return !group.parts.empty(); }));
}

/// Chains of the kinds that networks have, at sizes that no tile divides.
Value random_chain(Sketch& s, Random& random) {
  const Sym batch = random.one_in(3) ? s.graph.add_size("batch", 1, 3, 2) : Sym(random.between(1, 2));
  const Value x = s.input({batch, 8, random.between(5, 13), random.between(3, 9)});
  switch (random.between(0, 5)) {
    case 0: return inverted_residual(s, x, random.pick<int>({3, 5}), random.between(1, 2));
    case 1: {
      Window pool = square(2, random.between(0, 1));
      pool.size = {3, 3};
      return max_pool(relu(s.convolve_3x3(relu(s.convolve_3x3(x, 16)), 20)), pool);
    }
    case 2: {  // squeeze and excitation, whose input has two readers
      const Value wide = silu(pointwise_layer(s, x, 32));
      return pointwise_layer(s, wide * sigmoid(mean(wide, {2, 3}, KeepDims::yes)), 8);
    }
    case 3: {
      const Value tokens =
          layer_norm(permute(pointwise_layer(s, x, 24), {0, 2, 3, 1}), -1, s.weight({24}), std::nullopt, 0.1);
      return linear(gelu(linear(tokens, s.weight({40, 24}), std::nullopt), "none"), s.weight({8, 40}),
                    std::nullopt);
    }
    case 4: return silu(pointwise_layer(s, x, 32)) * pointwise_layer(s, x, 32);
    default: {  // siblings
      const Value query = pointwise_layer(s, x, 16);
      const Value key = pointwise_layer(s, x, 16);
      return matmul(query, transpose(key, -1, -2));
    }
  }
}

TEST(Pipelines, AgreeWithTheInterpreterInAnyTiles) {
  const int count = setting("STROP_TEST_GRAPHS", 90);
  int pipelines = 0;
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    Sketch s;
    const auto choose = [&](const Fused& model, const Task& task) {
      Choice choice = random_choice(random, model, task);
      choice.schedule.layouts = {};
      choice.schedule.fusion = random_fusion(random);
      return choice;
    };
    const Compiled compiled = s.compile(random_chain(s, random),
                                        {.target = random.pick(targets()), .threads = 2, .choose = choose});
    pipelines += pipelines_in(compiled);
    const std::vector<Array> inputs = random_arrays(random, s.graph, NodeKind::input, {random.between(1, 3)});
    const std::vector<Array> expected = interpret(s.graph, inputs, s.weights);
    for (const auto& got : run_in_each_way(*compiled.program, s.weights, inputs))
      ASSERT_TRUE(agree(got, expected, 1e-4)) << "seed " << seed << "\n"
                                              << source_of(compiled, "kernels").substr(0, 4000);
  }
  EXPECT_GE(pipelines, count / 4);
}

TEST(Pipelines, TakeALargeExpansionOutOfMemoryAndLeaveLargeMatmulsAlone) {
  Sketch block;
  const Compiled fused =
      block.compile(inverted_residual(block, block.input({1, 8, 256, 256}), 3, 1), {.threads = 2});
  EXPECT_EQ(pipelines_in(fused), 1);
  EXPECT_THAT(source_of(fused, "kernels"), testing::HasSubstr("scratch"));

  Sketch mlp;
  const Value hidden = relu(matmul(mlp.input({128, 768}), mlp.weight({768, 3072})));
  EXPECT_EQ(pipelines_in(mlp.compile(matmul(hidden, mlp.weight({3072, 768})), {.threads = 2})), 0);
}

}  // namespace
}  // namespace strop::test
