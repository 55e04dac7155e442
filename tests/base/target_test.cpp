#include "support/harness.h"

namespace strop::test {
namespace {

TEST(Target, ProcessorNamesGiveTheirLevel) {
  EXPECT_EQ(make_target("znver4", 1).isa, "x86-64-v4");
  EXPECT_EQ(make_target("haswell", 1).lanes, 8);
  EXPECT_FALSE(make_target("x86-64", 1).has_fma);
  EXPECT_TRUE(runs_here(make_target("native", 0)));
}

TEST(Target, AnotherHostGivesItsOwnLevelCachesAndCores) {
  const Host board{"a board", {"aarch64", "dotprod"}, 64 << 10, 256 << 10, 2 << 20, 4};
  const Target target = make_target("native", 0, board);
  EXPECT_EQ(std::tuple(name_of(target), target.l2_bytes, target.threads, target.processor),
            std::tuple("aarch64+dotprod", 256 << 10, 4, "a board"));
  EXPECT_EQ(make_target("haswell", 1, board).processor, "");
}

TEST(Target, MultipliesBfloat16FasterOnlyOnAmdsProcessors) {
  const std::vector<std::string> features{"x86-64", "avx2", "avx512", "avx512vnni", "avx512bf16"};
  const Host intel{"Intel(R) Xeon(R) Platinum", features};
  const Host amd{"AMD EPYC", features};
  EXPECT_LT(make_target("native", 1, intel).rates.bf16, 1);
  EXPECT_LT(make_target("sapphirerapids", 1, amd).rates.bf16, 1);
  EXPECT_GT(make_target("native", 1, amd).rates.bf16, 1);
  EXPECT_GT(make_target("znver4", 1, intel).rates.bf16, 1);
}

TEST(Target, WhatAProcessorLacksIsNamed) {
  EXPECT_EQ(missing_features("znver4", {"x86-64", "avx2", "avx512"}), "avx512vnni and avx512bf16");
  EXPECT_EQ(missing_features("cortex-a76", {"x86-64", "avx2"}), "the Arm architecture");
  EXPECT_EQ(missing_features("cortex-a76", {"aarch64"}), "dotprod");
  EXPECT_EQ(missing_features("haswell", {"x86-64", "avx2"}), "");
}

TEST(Target, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT([] { make_target("pentium", 1); },
              fails_with("unknown target 'pentium': choose native, cuda, opencl, x86-64"));
}

}  // namespace
}  // namespace strop::test
