#include "artifact/artifact.h"

#include "artifact/package.h"
#include "artifact/schema.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

Index index_for(const std::vector<std::string>& targets) {
  Index index;
  for (const std::string& target : targets) index.builds.push_back({target, 8, {}, ""});
  return index;
}

std::string bytes_of(const Index& index, const Data& data = {}) {
  const FileImage image(index, data);
  std::string bytes;
  for (const std::string_view part : image.parts()) bytes += part;
  return bytes;
}

TEST(Artifact, TakesTheBestBuildThatTheProcessorRuns) {
  const Index index = index_for({"x86-64-v3", "aarch64+dotprod", "x86-64-v4+vnni", "x86-64", "aarch64"});
  const auto taken = [&](const std::vector<std::string>& features) {
    return describe(index, 0, {"", features}).target;
  };
  EXPECT_EQ(taken({"x86-64"}), "x86-64");
  EXPECT_EQ(taken({"x86-64", "avx2", "avx512"}), "x86-64-v3");
  EXPECT_EQ(taken({"x86-64", "avx2", "avx512", "avx512vnni", "avx512bf16"}), "x86-64-v4+vnni");
  EXPECT_EQ(taken({"aarch64"}), "aarch64");
  EXPECT_EQ(taken({"aarch64", "dotprod"}), "aarch64+dotprod");
  EXPECT_THAT(
      [] { describe(index_for({"x86-64-v4", "aarch64"}), 0, {"Old", {"x86-64", "avx2"}}); },
      fails_with(
          "Old can run none of its targets: x86-64-v4 needs avx512; aarch64 needs the Arm architecture"));
}

TEST(Artifact, UsesNoMoreThreadsThanThereAreCoresUnlessAsked) {
  const auto threads = [](int asked, int cores) {
    return describe(index_for({"aarch64"}), asked, {.processor = "", .features = {"aarch64"}, .cores = cores})
        .threads;
  };
  EXPECT_THAT((std::array{threads(0, 4), threads(0, 64), threads(16, 4)}), testing::ElementsAre(4, 8, 16));
}

TEST(Artifact, EveryFlippedBitAndEveryCutIsNoticed) {
  Data data;
  data.add("some weights");
  const std::string whole = bytes_of(index_for({"x86-64"}), data);
  EXPECT_THAT(std::string(read_artifact(whole).data), testing::StartsWith("some weights"));
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string flipped = whole;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << bit % 8));
    EXPECT_THAT([&] { read_artifact(flipped); }, fails_with("damaged")) << bit;
  }
  for (size_t size = 1; size < whole.size(); ++size)
    EXPECT_THAT([&] { read_artifact(std::string_view(whole).substr(0, size)); }, fails_with("truncated"))
        << size;
  EXPECT_THAT([&] { read_artifact(whole + "\n"); }, fails_with("damaged"));
}

TEST(Artifact, HoldsEqualWeightsOnceAndNoneThatOnlyPreparingReads) {
  Sketch sketch;
  const ops::Value weights = ops::exp(sketch.weight({64, 96}));
  const Compiled compiled = sketch.compile(ops::matmul(sketch.input({8, 64}), weights));
  Data data;
  with_weights_in(data, *compiled.program);
  with_weights_in(data, *compiled.program);
  EXPECT_EQ(data.size(), 64 * 96 * 4);
}

TEST(Wire, RefusesWhatDoesNotFitItsField) {
  const auto as_terminal = [](const auto& message) {
    return [=] { wire::decode<Terminal>(wire::encode(message)); };
  };
  EXPECT_THAT(as_terminal(SizeRange{"x", 13, 0}), fails_with("13 is out of range"));
  EXPECT_THAT(as_terminal(SizeRange{"x", 0, -1}), fails_with("-1 is out of range"));
  EXPECT_THAT(as_terminal(Digest{1, 2}), fails_with("field 1 has the wrong type"));
  Block deep;
  for (int i = 0; i < 200; ++i) deep = {{}, {Action{.blocks = {deep}}}};
  EXPECT_THAT([&] { wire::decode<Block>(wire::encode(deep)); }, fails_with("nested more than"));
}

TEST(Wire, TellsWhatIsEmptyFromWhatIsAbsent) {
  for (const Terminal& terminal :
       {Terminal{"a"}, Terminal{.name = "", .shape = std::vector<int64_t>()},
        Terminal{.name = {"\0b", 2}, .shape = {{-1, INT64_MAX}}, .index_limit = 0}})
    EXPECT_EQ(wire::decode<Terminal>(wire::encode(terminal)), terminal);
}

}  // namespace
}  // namespace strop::test
