#include "plan/graph_tuner.h"

#include "kernel/layout.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

/// Equal residual blocks, and then a concat of a convolution and a depthwise one.
ops::Value network(Sketch& s) {
  ops::Value x = s.convolve_3x3(s.input({1, 32, 5, 6}), 32);
  for (int block = 0; block < 2; ++block)
    x = ops::relu(s.convolve_3x3(ops::relu(s.convolve_3x3(x, 32) * 0.1), 32) * 0.1 + x);
  const ops::Value depthwise =
      ops::convolution(x, s.weight({32, 1, 3, 3}), std::nullopt, {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 32);
  return s.convolve_3x3(ops::concat({s.convolve_3x3(x, 64), depthwise}, 1), 32);
}

Fused fused_network() {
  Sketch s;
  Fused model;
  CompileOptions options;
  options.choose = [&](const Fused& seen, const Task& task) {
    model = seen;
    return task.choice;
  };
  s.compile(network(s), options);
  return model;
}

int conversions_in(const Arrangement& arrangement) {
  return static_cast<int>(std::ranges::count(arrangement.groups, conversion_origin, &Group::origin));
}

/// A side in blocks of 16 saves `saving`, and a conversion costs 1.
Prices favouring_blocks(const Fused& model, double saving) {
  Prices prices = analytic_prices(model);
  prices.conversion = [](const GroupTensor&, const LayoutPair&) { return 1; };
  for (std::vector<Offer>& offers : prices.offers) {
    for (auto& [schedule, cost] : offers)
      cost = 10 - (schedule.layouts.reads == 16 ? saving : 0) - (schedule.layouts.writes == 16 ? saving : 0);
  }
  return prices;
}

TEST(GraphTuner, SolversHaveNames) {
  EXPECT_EQ(solver_named("auto"), Solver::automatic);
  EXPECT_EQ(name_of(Solver::off), "off");
  EXPECT_THAT([] { solver_named("best"); }, fails_with("choose auto, dp, pbqp, greedy, off"));
}

TEST(GraphTuner, AnyLayoutsGiveTheRightResultOnEveryTarget) {
  int conversions = 0;
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    Sketch s;
    CompileOptions options{.target = targets()[seed % targets().size()]};
    options.choose = [&](const Fused& model, const Task& task) {
      const auto pairs = layout_pairs(model.groups[task.groups[0]], model.setting.target);
      return Choice{in_layouts(random.pick(task.leaders), random.pick(pairs))};
    };
    const Compiled compiled = s.compile(network(s), options);
    conversions += conversions_in(compiled);
    EXPECT_TRUE(s.is_right(compiled)) << seed;
  }
  EXPECT_GT(conversions, 12);
}

TEST(GraphTuner, ConvertsAtTheEndsOnlyIfThatPays) {
  const Fused model = fused_network();
  for (const Solver solver : {Solver::dp, Solver::pbqp}) {
    for (const auto& [saving, conversions] : {std::pair(0.5, 0), {2.0, 2}}) {
      const Layouts layouts = solve_layouts(model, favouring_blocks(model, saving), solver);
      EXPECT_TRUE(layouts.optimal);
      EXPECT_LT(layouts.cost, layouts.first_offers_cost);
      EXPECT_EQ(conversions_in(arrange(model, with_layouts(usual_choices(model), layouts.schedules))),
                conversions);
    }
  }
  const Prices prices = favouring_blocks(model, 0.5);
  EXPECT_EQ(solve_layouts(model, prices, Solver::greedy).cost,
            solve_layouts(model, prices, Solver::dp).cost + 1);
}

TEST(GraphTuner, EqualLayersMayGetDifferentChoices) {
  const Fused model = fused_network();
  Prices prices = favouring_blocks(model, -0.9);
  const Task& repeated = *std::ranges::find_if(model.tasks, [&](const Task& task) {
    return task.groups.size() == 2 && !model.groups[task.groups[0]].prepares;
  });
  const auto is_first = [&](const Task& task) { return !model.groups[task.groups[0]].prepares; };
  for (Offer& offer : prices.offers[std::ranges::find_if(model.tasks, is_first) - model.tasks.begin()])
    offer.cost = offer.schedule.layouts.writes == 16 ? 0 : 10;
  const Layouts layouts = solve_layouts(model, prices, Solver::automatic);
  EXPECT_EQ(layouts.schedules[repeated.groups[0]].layouts.reads, 16);
  EXPECT_EQ(layouts.schedules[repeated.groups[1]].layouts.reads, usual_layout);
}

}  // namespace
}  // namespace strop::test
