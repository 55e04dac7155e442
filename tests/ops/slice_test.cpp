#include "support/sketch.h"
#include "sym/complexity.h"

namespace strop::test {
namespace {

using namespace ops;

/// As Python has it, by walking.
std::vector<int64_t> sliced(const std::vector<int64_t>& items, int64_t start, int64_t stop, int64_t step) {
  const int64_t size = length(items);
  const auto clipped = [&](int64_t position) {
    return std::clamp<int64_t>(position < 0 ? position + size : position, step > 0 ? 0 : -1,
                               step > 0 ? size : size - 1);
  };
  std::vector<int64_t> result;
  for (int64_t i = clipped(start); step > 0 ? i < clipped(stop) : i > clipped(stop); i += step)
    result.push_back(items[i]);
  return result;
}

TEST(Slices, OfADynamicSizeAreThoseOfPython) {
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    Graph graph;
    const Sym size = graph.add_size("n", 0, largest_size, 10);
    Value x{&graph, graph.add_input("x", DType::int64, {size}, {0})};
    const auto bound = [&] {
      return random.one_in(3) ? random.pick<int64_t>({INT64_MAX, INT64_MIN}) : random.between(-12, 12);
    };
    std::vector<std::array<int64_t, 3>> chain;
    for (int count = random.between(1, 3); count > 0; --count) {
      const auto [start, stop, step] =
          chain.emplace_back(std::array{bound(), bound(), random.pick<int64_t>({1, 1, 1, 2, 3, -1, -2})});
      x = slice(x, 0, start, stop, step);
    }
    graph.outputs = {{"y", x.id, {0}}};
    for (std::vector<int64_t> items; items.size() < 16; items.push_back(length(items))) {
      std::vector<int64_t> expected = items;
      for (const auto [start, stop, step] : chain) expected = sliced(expected, start, stop, step);
      ASSERT_TRUE(agree(interpret(graph, {integers(items)}, {}), {integers(expected)}, 0))
          << "seed " << seed << ", size " << items.size();
    }
  }
}

TEST(Slices, InAnyChainKeepTheSizeSmall) {
  const std::vector<std::array<int64_t, 3>> slices{
      {1, INT64_MAX, 1},      {0, -1, 1},          {1, -1, 1},       {0, 1 << 20, 1},
      {-90000, INT64_MAX, 1}, {-1, INT64_MIN, -1}, {0, INT64_MAX, 2}};
  for (int kinds = 1; kinds <= length(slices) + 1; ++kinds) {
    Random random(kinds);
    Sketch s;
    Value x = s.input({s.graph.add_size("n", 0, largest_size, 10)});
    for (int i = 0; i < 200; ++i) {
      const auto [start, stop, step] =
          kinds > length(slices) ? slices.back() : slices[random.between(0, kinds - 1)];
      x = slice(x, 0, start, stop, step);
      ASSERT_FALSE(has_more_atoms(x.shape(), 4)) << to_string(x.size(0));
    }
  }
}

TEST(Slices, WhoseSizeDoublesInEachStepAreRefusedAtOnce) {
  Sketch s;
  Value x = s.input({s.graph.add_size("n", 1, largest_size, 1000)});
  const auto chain = [&] {
    for (int i = 0; i < 100; ++i) x = slice(x, 0, x.size(0) / 7, INT64_MAX, 1);
  };
  EXPECT_THAT(chain, fails_with<Unsupported>("fix those sizes"));
}

}  // namespace
}  // namespace strop::test
