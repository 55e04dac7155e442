#include "support/harness.h"

namespace strop::test {
namespace {

TEST(Target, ProcessorNamesGiveTheirLevel) {
  EXPECT_EQ(make_target("znver4", 1).isa, "x86-64-v4");
  EXPECT_EQ(make_target("haswell", 1).lanes, 8);
  EXPECT_FALSE(make_target("x86-64", 1).has_fma);
  EXPECT_TRUE(runs_here(make_target("native", 0)));
}

TEST(Target, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT([] { make_target("pentium", 1); },
              fails_with("unknown target 'pentium': choose native, x86-64"));
}

}  // namespace
}  // namespace strop::test
