#include <set>

#include "base/atomic_write.h"
#include "base/files.h"
#include "base/text.h"
#include "driver/explain.h"
#include "driver/optimise.h"
#include "support/random_graph.h"

namespace strop::test {
namespace {

/// An error is measured against the largest element of its output. But where all of an output cancels, as in
/// log(1 + 1e-13) or the norm of equal numbers, it holds nothing but the rounding of the values before it.
testing::AssertionResult agree_but_for_cancellation(std::vector<Array> got,
                                                    const std::vector<Array>& expected) {
  constexpr double cancelled = 1e-3;  // the inputs are near 1
  constexpr double rounding = 1e-5;
  for (size_t n = 0; n < std::min(got.size(), expected.size()); ++n) {
    const auto& right = expected[n].values;
    const auto has_cancelled = [&](Number x) { return x.integer == 0 && std::abs(x.real) < cancelled; };
    const auto is_near = [&](Number x, Number y) {
      return x.integer == 0 && std::abs(x.real - y.real) < rounding;
    };
    if (std::ranges::all_of(right, has_cancelled) && std::ranges::equal(got[n].values, right, is_near))
      got[n].values = right;
  }
  return agree(got, expected, 1e-4);
}

void check_seed(int seed, const std::vector<std::string>& among, std::set<std::string>& algorithms) {
  Random random(seed);
  const Graph graph = random_graph(random);
  const std::vector<Array> weights = random_arrays(random, graph, NodeKind::weight);
  CompileOptions options;
  options.target = random.pick(among);
  if (is_set("STROP_TEST_TARGET")) options.target = environment("STROP_TEST_TARGET");
  options.threads = random.between(1, 3);
  options.opt_level = random.pick<int>({0, 1, 2, 3, 3, 3, 3, 3});
  options.choose = [&](const Fused& model, const Task& task) { return random_choice(random, model, task); };
  if (setting("STROP_TEST_GRAPHS", 0) == 1) fmt::print(stderr, "{}\n", to_string(graph));
  const Compiled compiled = compile_with(graph, weights, options);
  for (size_t i = 0; i < compiled.groups.size(); ++i) {
    const Group& group = compiled.groups[i];
    algorithms.emplace(group.parts.empty() ? algorithm_name(compiled.choices[i].schedule) : "pipeline");
    const Stage& last = group.stages.back();
    if (last.stores.size() > 1) algorithms.emplace(last.term ? "tuple" : "several results");
  }

  for (size_t call = 0; call <= std::min<size_t>(graph.sizes.size(), 2); ++call) {
    std::vector<int64_t> sizes;
    sizes.reserve(graph.sizes.size());
    for (const auto& [variable, name] : graph.sizes) {
      const int64_t most = random.one_in(3) ? variable.min : variable.hint + 3;
      sizes.push_back(call == 0 ? variable.hint
                                : random.between(static_cast<int>(variable.min), static_cast<int>(most)));
    }
    const std::vector<Array> inputs = random_arrays(random, graph, NodeKind::input, sizes);
    const std::vector<Array> expected = interpret(graph, inputs, weights);
    for (const auto& got : run_in_each_way(*compiled.program, weights, inputs)) {
      ASSERT_TRUE(agree_but_for_cancellation(got, expected))
          << options.target << " at sizes " << bracketed(sizes) << "\n"
          << source_of(compiled, "graph") << source_of(compiled, "kernels").substr(0, 4000);
    }
  }
}

/// STROP_TEST_SEED, STROP_TEST_GRAPHS and STROP_TEST_TARGET make it a longer soak, or repeat one failure.
/// Returns the algorithms that were tried, unless it was told what to do.
std::optional<std::set<std::string>> check_seeds(const std::vector<std::string>& among, int usual_count) {
  const std::string target = environment("STROP_TEST_TARGET");
  if (!target.empty() && !contains(among, target) && target != "opencl" && target != "cuda")
    make_target(target, 1);  // a misspelt name fails; one that this processor lacks is passed over
  const int first = setting("STROP_TEST_SEED", 0);
  const int count = target.empty() || contains(among, target) ? setting("STROP_TEST_GRAPHS", usual_count) : 0;
  std::set<std::string> algorithms;
  for (int seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    EXPECT_NO_THROW(check_seed(seed, among, algorithms));
  }
  return count >= usual_count ? std::optional(algorithms) : std::nullopt;
}

TEST(RandomGraphs, AgreeWithTheInterpreterUnderRandomSchedules) {
  const auto tried = check_seeds(targets(), 400);
  if (tried) {
    EXPECT_THAT(*tried, testing::IsSupersetOf({"loops", "rows", "direct", "streamed", "winograd", "pipeline",
                                               "several results", "tuple"}));
  }
}

class RandomGraphsOnAGpu : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, RandomGraphsOnAGpu, testing::Values("opencl", "cuda"),
                         [](const auto& info) { return info.param; });

TEST_P(RandomGraphsOnAGpu, AgreeWithTheInterpreterUnderRandomSchedules) {
  const bool is_slow_to_compile = std::string_view(GetParam()) == "opencl";
  const auto tried = check_seeds({GetParam()}, is_slow_to_compile ? 8 : 20);
  if (tried) {
    EXPECT_THAT(*tried, testing::IsSupersetOf({"gpu_loops", "gpu_direct"}));
  }
}

/// STROP_TEST_SEEDS_TO names a folder that gets the texts, for the fuzzer.
TEST(RandomGraphs, SurviveTheirTextForm) {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const std::string text = to_string(optimise(random_graph(random), seed % 4));
    EXPECT_EQ(to_string(parse_graph(text)), text) << "seed " << seed;
    if (is_set("STROP_TEST_SEEDS_TO"))
      write_atomically(fmt::format("{}/seed{}", environment("STROP_TEST_SEEDS_TO"), seed), text);
  }
}

}  // namespace
}  // namespace strop::test
