#include "kernel/ranges.h"

#include "driver/explain.h"
#include "support/random_graph.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

TEST(Ranges, AreExactlyWhereAnAffineConditionHolds) {
  const Var tap{VarKind::reduce, 0, 9};
  for (const int64_t stride : {-3, -1, 1, 2}) {
    for (int64_t offset = -20; offset <= 20; ++offset) {
      const Range range = narrowed({0, 9}, tap, stride * Sym(tap) + offset).value_or(Range{0, 9});
      for (int64_t i = 0; i < 9; ++i)
        ASSERT_EQ(i >= range.first.constant() && i < range.end.constant(), stride * i + offset >= 0);
    }
  }
}

TEST(Ranges, LeaveOutTapsThatLieInThePadding) {
  for (const std::string& target : targets()) {
    Sketch s;
    const Value x = relu(s.convolve_3x3(s.input({1, 4, 7, 7}), 16));
    const Value y =
        convolution(x, s.weight({20, 16, 3, 3}), std::nullopt, {{}, {1, 1}, {5, 5}, {5, 5}, {5, 5}}, 1);
    const Compiled compiled = s.compile(y, {.target = target});
    EXPECT_THAT(source_of(compiled, "kernels"), testing::HasSubstr("skipping padded taps"));
    EXPECT_TRUE(s.is_right(compiled)) << target;
  }
}

/// Of 70 queries and keys, or as many as the size says.
Value masked_attention(Sketch& s, Random& random, const Sym& n) {
  const auto hidden_where = [&](const std::function<std::vector<Sym>(const Sym&, const Sym&)>& keeps,
                                double low) {
    return map(s.graph, {n, n}, [&](const ops::Index& i) {
      return when(keeps(i[0], i[1]), real_number(0), real_number(low));
    });
  };
  const double low = random.one_in(2) ? -HUGE_VAL : -3.4e38;
  AttentionOptions options;
  switch (random.between(0, 4)) {
    case 0: options.causal = true; break;
    case 1:
      options.mask =
          hidden_where([](const Sym& i, const Sym& j) { return std::vector{i - j, j - i + 9}; }, low);
      break;
    case 2:  // the first rows have no key at all
      options.mask =
          hidden_where([](const Sym& i, const Sym& j) { return std::vector{i - j - 20}; }, -HUGE_VAL);
      break;
    case 3: {
      const Value positions = range(s.graph, 0, n, 1);
      options.mask = less_equal(positions, unsqueeze(positions, {1})) & less(s.input({n}), 0.5);
      break;
    }
    default: options.mask = less(s.input({2, 1, 1, n}), -0.95);
  }
  return attention(s.input({2, 4, n, 8}), s.input({2, 4, n, 8}), s.input({2, 4, n, 5}), options);
}

TEST(MaskedKeys, AreSkippedWithoutChangingTheResult) {
  for (int seed = 0; seed < setting("STROP_TEST_GRAPHS", 25); ++seed) {
    Random random(seed);
    Sketch s;
    const Sym n = random.one_in(2) ? s.graph.add_size("n", 1, 200, 70) : Sym(random.pick<int>({70, 96}));
    const auto choose = [&](const Fused& model, const Task& task) {
      Schedule schedule = random_choice(random, model, task).schedule;
      if (auto* rows = schedule.find<RowsSchedule>()) {  // a step of one row has no tiles, and skips nothing
        rows->row_block = random.between(2, 40);
        rows->row_step = random.between(2, 9);
      }
      return Choice{schedule};
    };
    const Compiled compiled =
        s.compile(masked_attention(s, random, n), {.target = random.pick(targets()), .choose = choose});
    EXPECT_THAT(source_of(compiled, "kernels"), testing::HasSubstr("let ")) << seed;
    const std::vector<Array> inputs =
        random_arrays(random, s.graph, NodeKind::input, {random.pick<int>({1, 7, 70})});
    const std::vector<Array> expected = interpret(s.graph, inputs, s.weights);
    for (const auto& got : run_in_each_way(*compiled.program, s.weights, inputs))
      ASSERT_TRUE(agree(got, expected, 1e-4)) << "seed " << seed;
  }
}

TEST(MaskedKeys, StayWhereTheyCanAddToTheResult) {
  const auto skips = [](const std::function<Value(Value)>& weights_of) {
    Sketch s;
    const Value scores = attention_scores(s.input({4, 96, 8}), s.input({4, 96, 8}), {.causal = true});
    return source_of(s.compile(matmul(weights_of(scores), s.input({4, 96, 8}))), "kernels").find("let ") !=
           std::string::npos;
  };
  EXPECT_TRUE(skips([](Value x) { return softmax(x, -1, MaskedRow::nan); }));
  EXPECT_FALSE(skips([](Value x) { return softmax(x, -1, MaskedRow::nan) + 0.01; }));
  EXPECT_FALSE(skips([](Value x) { return softmax(pointwise(Op::tanh, {x}), -1, MaskedRow::nan); }));
}

}  // namespace
}  // namespace strop::test
