#include "driver/precision_search.h"

#include <gtest/gtest.h>

namespace strop::test {
namespace {

/// Each layer could halve its time, and is a little more sensitive than the one before.
std::vector<LayerOptions> alike_layers(int count) {
  std::vector<LayerOptions> layers;
  layers.reserve(count);
  for (int n = 0; n < count; ++n)
    layers.push_back({"", "", {{.time = 2}, {{Arithmetic::bf16}, 1, 1 + 0.01 * n}}});
  return layers;
}

bool has_at_most_four(const Picks& picks) { return std::ranges::count(picks, 1) <= 4; }

TEST(PrecisionSearch, LowersTheLeastSensitiveLayers) {
  EXPECT_EQ(fastest_within(alike_layers(6), {has_at_most_four}), Picks({1, 1, 1, 1, 0, 0}));
}

TEST(PrecisionSearch, ALayerThatSlowsTheWholeModelLeavesItsErrorToAnother) {
  const auto time_of = [](const Picks& picks) {
    return static_cast<double>(12 - std::ranges::count(picks, 1)) + 3 * picks[1];
  };
  EXPECT_EQ(fastest_within(alike_layers(6), {has_at_most_four, time_of}), Picks({1, 0, 1, 1, 1, 0}));
}

}  // namespace
}  // namespace strop::test
