#include "kernel/tiles.h"
#include "support/harness.h"

namespace strop::test {
namespace {

Setting two_cores(int opt_level) {
  return {{"x86-64-v4", 16, 32, true, 32 << 10, 1 << 20, 32 << 20, 2}, opt_level, true};
}

Workload convolution_3x3(int64_t side, int64_t channels) {
  return {.kind = Workload::Kind::contraction,
          .rows = side * side,
          .columns = channels,
          .depth = 9 * channels,
          .taps = 9,
          .a_bytes = 4 * side * side * channels,
          .padded = true,
          .b_is_constant = true,
          .has_contraction = true,
          .image = Image{{side, side}, channels}};
}

TEST(Space, LargeWinogradTilesWinOnLargeMapsAndLoseToTheirWeightsOnSmallOnes) {
  EXPECT_EQ(value_of(field<&WinogradSchedule::winograd_tile>,
                     ranked_schedules(convolution_3x3(56, 64), two_cores(3))[0]),
            4);
  EXPECT_LE(value_of(field<&WinogradSchedule::winograd_tile>,
                     ranked_schedules(convolution_3x3(7, 512), two_cores(3))[0]),
            2);
}

TEST(Space, WinogradNeedsLevelThreeAndNoTileSpills) {
  for (const Schedule& schedule : ranked_schedules(convolution_3x3(56, 64), two_cores(2))) {
    ASSERT_TRUE(schedule.is<DirectSchedule>());
    const auto& blocking = schedule.as<GemmBlocking>();
    ASSERT_LE(blocking.tile_rows, most_tile_rows(blocking.tile_vectors, two_cores(2).target));
  }
}

TEST(Space, SchedulesSurviveTheirTextForm) {
  for (const Schedule& schedule : ranked_schedules(convolution_3x3(14, 64), two_cores(3))) {
    ASSERT_EQ(parse_schedule(to_string(schedule)), schedule);
  }
  const Schedule blocked = in_layouts({}, {16, channels_first});
  EXPECT_EQ(to_string(blocked), "loops reads=NCHW16c writes=NCHW");
  EXPECT_EQ(parse_schedule(to_string(blocked)), blocked);
  for (const char* text : {"", "magic", "loops reads=NCHW7c", "direct tile=4", "direct tile_rows=four",
                           "direct winograd_tile=4"})
    EXPECT_FALSE(parse_schedule(text)) << text;
}

TEST(Space, LayoutsAreReadFromTheSchedulesOfEarlierGenerators) {
  EXPECT_EQ(layouts_in("strassen strassen=1 reads=NCHW16c writes=NHWC"), (LayoutPair{16, channels_last}));
}

TEST(Space, CountingThroughItGivesAllOfIt) {
  const Space space(convolution_3x3(7, 32), two_cores(3), Breadth::likely);
  std::vector<Schedule> counted;
  for (std::optional<Schedule> next = space.nearest({}); next; next = space.after(*next))
    counted.push_back(*next);
  EXPECT_EQ(counted, space.all());
}

TEST(Space, AnImitationOfAnyScheduleAppliesAndKeepsItsLayouts) {
  Workload matmul = convolution_3x3(12, 256);
  matmul.image.reset();
  const std::array works{convolution_3x3(56, 64), convolution_3x3(3, 5), matmul, Workload{.points = 999}};
  for (const Workload& work : works) {
    const Space space(work, two_cores(3), Breadth::wide);
    for (int draw = 0; draw < 200; ++draw) {
      Rng rng(draw);
      const Schedule own = space.sample(rng);
      const Schedule foreign = Space(works.at(draw % works.size()), two_cores(3), Breadth::wide).sample(rng);
      const Schedule imitation = space.imitate(own, in_layouts(foreign, {16, 16}));
      ASSERT_TRUE(applies(imitation, work, two_cores(3))) << to_string(imitation);
      ASSERT_EQ(imitation.layouts, own.layouts);
      ASSERT_EQ(space.imitate(space.sample(rng), own), own);
    }
  }
}

TEST(Tiles, CoverFixedRowsExactly) {
  for (int height = 1; height <= 12; ++height) {
    for (int rows = 1; rows <= 100; ++rows) {
      const RowCover cover = cover_rows(rows, height);
      ASSERT_EQ(cover.whole * height + cover.short_count * cover.short_rows, rows);
      ASSERT_TRUE(cover.short_rows >= 1 && cover.whole + cover.short_count == ceil_div(rows, height));
    }
  }
}

}  // namespace
}  // namespace strop::test
