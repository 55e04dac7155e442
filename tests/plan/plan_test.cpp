#include "plan/slots.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

TEST(Slots, LiveBuffersNeverShareOne) {
  Random random(0);
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(300);
  for (int step = 0; step < 300; ++step)
    lifetimes.push_back({random.between(1, 1000), step, step + random.between(0, 5)});
  const std::vector<int> slots = assign_slots(lifetimes);
  EXPECT_LE(*std::ranges::max_element(slots), 5);
  for (size_t a = 0; a < slots.size(); ++a) {
    for (size_t b = 0; b < a; ++b)
      ASSERT_TRUE(slots[a] != slots[b] || lifetimes[b].last < lifetimes[a].first);
  }
}

TEST(Layouts, ImagesBetweenConvolutionsAreChannelsLast) {
  Sketch s;
  const Compiled compiled =
      s.compile(s.convolve_3x3(ops::relu(s.convolve_3x3(s.input({2, 16, 5, 5}), 16)), 16));
  const Group& first = compiled.groups.front();
  EXPECT_THAT(first.tensors[first.result()].order, testing::ElementsAre(0, 2, 3, 1));
}

}  // namespace
}  // namespace strop::test
