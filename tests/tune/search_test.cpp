#include <fstream>

#include "support/sketch.h"

namespace strop::test {
namespace {

class Tuning : public testing::Test {
 protected:
  Tuning() { options.database = fresh_folder() + "/tuning.db"; }

  Compiled compile_layer(Sketch& sketch) const {
    return sketch.compile(ops::matmul(sketch.input({96, 64}), sketch.weight({64, 96})), options);
  }
  Compiled compile_layer() const {
    Sketch sketch;
    return compile_layer(sketch);
  }

  CompileOptions options;
};

constexpr Schedule slow{.algorithm = Algorithm::direct, .tile_rows = 1, .tile_vectors = 1, .unroll = 1};

TEST_F(Tuning, ImprovesOnABadScheduleAndALaterCompilationUsesTheWinner) {
  options.tune_seconds = 1;
  options.choose = [](const Task&) { return slow; };
  Sketch sketch;
  const Compiled tuned = compile_layer(sketch);
  const TuningProgress outcome = tuned.tuning.value_or(TuningProgress());
  EXPECT_GT(outcome.candidates, 0);
  EXPECT_NE(tuned.tasks[0].schedule, slow);
  EXPECT_TRUE(sketch.is_right(tuned));

  options.tune_seconds = 0;
  options.choose = nullptr;
  const Compiled later = compile_layer();
  EXPECT_TRUE(later.tasks[0].tuned && later.from_cache);
  EXPECT_EQ(later.tasks[0].schedule, tuned.tasks[0].schedule);

  options.threads = tuned.target.threads + 1;
  EXPECT_FALSE(compile_layer().tasks[0].tuned) << "a record is for one thread count";
}

TEST_F(Tuning, ACandidateWithAWrongResultNeverWins) {
  Sketch sketch;
  Compiled compiled = compile_layer(sketch);
  compiled.tasks[0].ranked = ranked_schedules(compiled.tasks[0].work, {compiled.target});
  compiled.tasks[0].schedule = slow;
  const auto build = [&](const std::vector<Schedule>& schedules) {
    std::vector<Array> weights = sketch.weights;
    if (schedules[0] != slow) weights[0].values[0].real += 1;
    options.choose = [&](const Task&) { return schedules[0]; };
    return compile_with(sketch.graph, weights, options).program;
  };
  Database database(options.database, Database::Access::write, compiled.target);
  Bench bench(sketch.graph, {}, Team::own);
  EXPECT_GT(tune(compiled.tasks, bench, database, {1, build, nullptr}).rejected, 0);
  EXPECT_EQ(compiled.tasks[0].schedule, slow);
}

TEST_F(Tuning, ARecordOutsideTheSpaceIsSkipped) {
  Compiled compiled = compile_layer();
  compiled.tasks[0].schedule.tile_rows = 0;
  Database(options.database, Database::Access::write, compiled.target).store(compiled.tasks[0], 1);
  EXPECT_FALSE(compile_layer().tasks[0].tuned);
}

TEST_F(Tuning, AFileThatIsNoDatabaseIsRefusedAndLeftAlone) {
  std::ofstream(options.database) << "somebody's notes";
  options.tune_seconds = 1;
  EXPECT_THAT([&] { compile_layer(); }, fails_with("tuning.db: file is not a database"));
  std::string contents;
  std::getline(std::ifstream(options.database), contents);
  EXPECT_EQ(contents, "somebody's notes");
}

}  // namespace
}  // namespace strop::test
