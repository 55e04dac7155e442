#include "plan/assignment.h"

#include "support/harness.h"

namespace strop::test {
namespace {

/// Each node reads up to `most_sources` earlier ones, so there are forks and joins. Some pairs cannot go
/// together.
Assignment random_problem(Random& random, int nodes, int most_sources) {
  const auto costs = [&](size_t count, int most) {
    Costs row(count);
    for (double& cost : row) cost = random.between(0, most);
    return row;
  };
  Assignment problem;
  for (int node = 0; node < nodes; ++node) {
    problem.add(costs(random.between(1, 4), 9));
    for (int edge = node == 0 ? 0 : random.between(1, most_sources); edge > 0; --edge) {
      const int source = random.between(0, node - 1);
      CostMatrix matrix;
      while (matrix.size() < problem.costs[source].size())
        matrix.push_back(costs(problem.costs[node].size(), 20));
      if (matrix.size() > 1 && random.one_in(4)) matrix.back().back() = HUGE_VAL;
      problem.connect(source, node, matrix);
    }
  }
  return problem;
}

double least_by_brute_force(const Assignment& problem, std::vector<int> picks = {}) {
  if (picks.size() == problem.costs.size()) return problem.cost_of(picks);
  double least = HUGE_VAL;
  const int options = length(problem.costs[picks.size()]);
  for (picks.push_back(0); picks.back() < options; ++picks.back())
    least = std::min(least, least_by_brute_force(problem, picks));
  return least;
}

std::vector<int> cheapest_of_each(const Assignment& problem) {
  std::vector<int> picks;
  for (const Costs& costs : problem.costs) picks.push_back(cheapest(costs));
  return picks;
}

TEST(Solvers, DpEqualsBruteForceAndPbqpDoesWhereItSaysSo) {
  int greedy_losses = 0;
  int proofs = 0;
  int guesses = 0;
  for (int seed = 0; seed < 400; ++seed) {
    Random random(seed);
    const Assignment problem = random_problem(random, random.between(1, 9), 1 + seed % 5);
    const double least = least_by_brute_force(problem);
    ASSERT_EQ(problem.cost_of(solve_by_dp(problem, 1 << 20).value_or(Solution()).picks), least) << seed;
    const Solution pbqp = solve_by_pbqp(problem);
    ASSERT_TRUE(!pbqp.optimal || problem.cost_of(pbqp.picks) == least) << seed;
    ++(pbqp.optimal ? proofs : guesses);
    greedy_losses += problem.cost_of(cheapest_of_each(problem)) > least ? 1 : 0;
  }
  EXPECT_GT(std::min({greedy_losses, proofs, guesses}), 10);
}

TEST(Solvers, EveryNodeMayHaveToGiveUpItsCheapestOption) {
  Assignment diamond;
  for (int node = 0; node < 4; ++node) diamond.add(node % 3 == 0 ? Costs{0, 1, 9} : Costs{9, 1, 0});
  const CostMatrix conversion{{0, 5, 5}, {5, 0, 5}, {5, 5, 0}};
  for (const auto& [a, b] : {std::pair(0, 1), {0, 2}, {1, 3}, {2, 3}}) diamond.connect(a, b, conversion);
  EXPECT_THAT(solve_by_dp(diamond, 100).value_or(Solution()).picks, testing::ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(solve_by_pbqp(diamond).picks, testing::ElementsAre(1, 1, 1, 1));
  EXPECT_TRUE(solve_by_pbqp(diamond).optimal);
}

TEST(Solvers, DpGivesUpPastItsBoundAndPbqpGoesOn) {
  Assignment clique;
  for (int node = 0; node < 40; ++node) {
    clique.add({1, 0});
    for (int other = 0; other < node; ++other) clique.connect(other, node, {{0, 1}, {1, 0}});
  }
  EXPECT_FALSE(solve_by_dp(clique, 1 << 20));
  EXPECT_FALSE(solve_by_pbqp(clique).optimal);
  EXPECT_EQ(clique.cost_of(solve_by_pbqp(clique).picks), 0);
}

}  // namespace
}  // namespace strop::test
