#include <fstream>

#include "codegen/machine_code.h"
#include "support/sketch.h"
#include "tune/bench.h"
#include "tune/task_search.h"

namespace strop::test {
namespace {

constexpr Schedule slow{DirectSchedule{{.tile_rows = 1, .tile_vectors = 1, .unroll = 1}}};

class Tuner : public testing::Test {
 protected:
  Tuner() { options.database = fresh_folder() + "/tuning.db"; }

  Compiled compile_layer(const Sym& rows = 96) {
    sketch = {};
    const Sym height = rows == 0 ? sketch.graph.add_size("rows", 1, 1000, 96) : rows;
    return sketch.compile(ops::matmul(sketch.input({height, 64}), sketch.weight({64, 96})), options);
  }

  TuningProgress tune_layer(const Tuning& tuning, int64_t rows = 96) {
    const std::vector<float> values(std::max<int64_t>(rows, 96) * 64, 0.5F);
    const std::array<int64_t, 2> shape{rows, 64};
    const std::array inputs{TensorView{values.data(), DType::float32, shape}};
    const std::array<const void*, 1> weights{values.data()};
    return tune(std::array{Sample{&sketch.graph, weights, inputs}}, options, tuning);
  }

  void choose(const Compiled& compiled, const Schedule& schedule, int64_t range = 0) const {
    Database(options.database, Database::Access::write)
        .append({compiled.tasks[0].key, range, machine_of(compiled.target), "", to_string(schedule),
                 Outcome::chosen});
  }

  Sketch sketch;
  CompileOptions options;
};

TEST(Pace, TellsASlowSpellFromNoiseAndGetsUsedToALastingOne) {
  Pace pace;
  for (const double seconds : {1.0, 1.1, 0.95, 1.2, 1.0, 0.5, 1.05, 1.0})
    EXPECT_FALSE(pace.is_disturbed(seconds)) << seconds;
  for (int turn = 0; turn < 10; ++turn) EXPECT_TRUE(pace.is_disturbed(2));
  EXPECT_FALSE(pace.is_disturbed(1));
  for (int turn = 0; turn < 100; ++turn) pace.is_disturbed(2);
  EXPECT_FALSE(pace.is_disturbed(2));
}

TEST_F(Tuner, EachStrategyImprovesOnABadScheduleAndLaterCompilationsUseTheWinner) {
  for (const char* strategy : {"evolutionary", "genetic", "grid", "random"}) {
    options.database = fresh_folder();
    choose(compile_layer(), slow);
    ASSERT_EQ(compile_layer().choices[0].schedule, slow);
    const TuningProgress outcome =
        tune_layer({.num_trials = 12, .strategy = strategy, .graph_tuner = Solver::off});
    EXPECT_EQ(outcome.trials, 12);
    const Compiled later = compile_layer();
    EXPECT_NE(later.choices[0].schedule, slow) << strategy;
    EXPECT_EQ(to_string(later.choices[0]), outcome.tasks[0].schedule);
    EXPECT_TRUE(sketch.is_right(later));
  }
  options.threads = compile_layer().target.threads + 1;
  EXPECT_FALSE(compile_layer().choices[0].tuned) << "a record is for one thread count";
}

TEST_F(Tuner, ATaskFirstTriesWhatWonInThoseNearestToItsShape) {
  Fused model;
  options.choose = [&](const Fused& seen, const Task& task) {
    model = seen;
    return task.choice;
  };
  const auto layer = [&](ops::Value x, int64_t columns, double least) {
    const ops::Value product = ops::matmul(x, sketch.weight({x.size(1).constant(), columns}));
    return ops::maximum(product, ops::number_like(product, least));
  };
  sketch.compile(layer(layer(layer(sketch.input({96, 512}), 64, 0), 64, 1), 64, 2), options);
  ASSERT_EQ(model.tasks.size(), 3);

  Database database(options.database, Database::Access::write);
  const Tuning tuning{.graph_tuner = Solver::off};
  Measurer measurer(tuning, database, {});
  LearnedModel learned("");
  const auto search_from = [&](int task, int unroll) {
    model.tasks[task].choice.schedule = slow;
    model.tasks[task].choice.schedule.find<GemmBlocking>()->unroll = unroll;
    return TaskSearch(model, model.tasks[task], {}, measurer, learned);
  };
  TaskSearch deeper = search_from(0, 4);
  TaskSearch twin = search_from(1, 2);
  TaskSearch own = search_from(2, 1);
  own.step(HUGE_VAL, {&deeper, &twin, &own});

  std::vector<std::string> tried;
  for (const Record& record : database.all()) {
    if (!contains(tried, record.schedule)) tried.push_back(record.schedule);
  }
  tried.resize(3);
  const Space space(workload_of(model.groups[model.tasks[2].groups[0]]), model.setting, Breadth::wide);
  EXPECT_THAT(tried, testing::ElementsAre(to_string(slow), to_string(space.nearest(twin.champion())),
                                          to_string(space.nearest(deeper.champion()))));
}

TEST_F(Tuner, ARecordThatDoesNotApplyIsSkipped) {
  const Compiled compiled = compile_layer();
  for (const char* text :
       {"direct", "loops grain=64", "winograd winograd_tile=2 tile_rows=2 tile_vectors=2",
        "direct tile_rows=900 tile_vectors=2", "direct tile_rows=2 tile_vectors=2 row_block=-1"})
    choose(compiled, parse_schedule(text).value_or(slow));
  choose(compiled, slow, 64);
  EXPECT_FALSE(compile_layer().choices[0].tuned);
}

TEST_F(Tuner, EachRangeOfADynamicSizeHasItsOwnScheduleAndAllShareTheWeights) {
  const int64_t weight_bytes = compile_layer(0).program->plan().prepared_bytes;
  choose(compile_layer(0), {DirectSchedule{{.tile_rows = 1, .tile_vectors = 2}}}, 4);
  tune_layer({.num_trials = 10}, 200);
  const Compiled compiled = compile_layer(0);
  ASSERT_THAT(compiled.choices[0].by_range, testing::ElementsAre(testing::Key(4), testing::Key(256)));
  EXPECT_LE(compiled.program->plan().prepared_bytes, weight_bytes * 4 / 3);
  for (const int64_t rows : {1, 2, 4, 5, 64, 65, 256, 257}) {
    const auto runs = [&](const Step& step) { return step.work_items.evaluate(std::array{rows}) > 0; };
    const std::vector<Step>& steps = compiled.program->plan().run.steps;
    EXPECT_EQ(std::ranges::count_if(steps, runs), 1) << rows;
    EXPECT_EQ(runs(steps[3]), rows >= 2 && rows <= 4) << rows;
    EXPECT_TRUE(sketch.is_right(compiled, {rows}));
  }
}

TEST_F(Tuner, AFileThatIsNoDatabaseIsRefusedAndLeftAlone) {
  compile_layer();
  std::ofstream(options.database) << "somebody's notes";
  EXPECT_THAT([&] { tune_layer({.seconds = 1}); }, fails_with("tuning.db: file is not a database"));
  std::string contents;
  std::getline(std::ifstream(options.database), contents);
  EXPECT_EQ(contents, "somebody's notes");
}

TEST_F(Tuner, ACandidateThatCrashesHangsOrIsWrongCostsOnlyItself) {
  const Compiled compiled = compile_layer();
  Database database(options.database, Database::Access::write);
  Measurer measurer({.timeout = 1}, database, {});
  const KernelInstance instance{"layer", compiled.groups[0], {}, {compiled.target}};
  const Candidate good = measurer.build(instance, {slow})[0];
  for (const auto& [body, outcome] :
       {std::pair("store volatile i8 0, ptr null\n ret void", Outcome::run_failed),
        {"br label %again\nagain:\n br label %again", Outcome::timed_out},
        {"ret void", Outcome::wrong_answer}}) {
    Candidate bad = good;
    bad.variant.launches.back().object =
        object_code(fmt::format("target triple = \"{}-unknown-linux-gnu\"\ndefine void @kernel() {{\n {}\n}}",
                                compiled.target.is_arm() ? "aarch64" : "x86_64", body));
    EXPECT_EQ(measurer.measure(instance, good, bad, Care::screening).value_or(Measurement()).outcome,
              outcome);
    EXPECT_GT(measurer.measure(instance, good, good, Care::screening).value_or(Measurement()).seconds, 0);
  }
  const Candidate unbuilt = measurer.build(instance, {{WinogradSchedule()}})[0];
  EXPECT_THAT(measurer.measure(instance, good, unbuilt, Care::screening).value_or(Measurement()).message,
              testing::HasSubstr("Winograd needs"));
}

TEST_F(Tuner, KernelsInALoopAreTimedAtItsFirstStep) {
  Fused model;
  options.choose = [&](const Fused& seen, const Task& task) {
    model = seen;
    return task.choice;
  };
  const ops::Value x = sketch.input({4, 4, 4});
  const ops::Value state = ops::full(sketch.graph, {1, 4, 4}, literal(DType::float32, 0.0));
  sketch.compile(
      ops::recur(ops::Cell::tanh, x, {state}, {sketch.weight({4, 4}), sketch.weight({4, 4})}, false).outputs,
      options);
  const std::vector<float> values(64);
  const std::array<int64_t, 3> shape{4, 4, 4};
  const std::array inputs{TensorView{values.data(), DType::float32, shape}};
  const std::array<const void*, 2> weights{values.data(), values.data()};
  const Subject subject{model, usual_choices(model), weights, inputs};
  Database database(options.database, Database::Access::write);
  Measurer measurer({}, database, {});
  Bench bench(subject, measurer);
  EXPECT_THAT(bench.set_reference(bench.build(subject.choices)), testing::ElementsAre(0));
}

/// On a made-up machine, which the analytic model knows nothing of.
TEST(Strategies, ThoseThatLearnFindWhatBlindOnesMiss) {
  const Workload work{.kind = Workload::Kind::contraction,
                      .rows = 512,
                      .columns = 768,
                      .depth = 768,
                      .a_bytes = 1 << 20,
                      .b_is_constant = true,
                      .has_contraction = true,
                      .operations = 6e8};
  const Setting setting{{"x86-64-v4", 16, 32, true, 32 << 10, 1 << 20, 32 << 20, 2}, 3, true, true};
  const Space space(work, setting, Breadth::wide);
  const std::vector<Schedule> ranked = ranked_schedules(work, setting);
  const auto total_distance = [&](const char* strategy) {
    double total = 0;
    for (int seed = 0; seed < 4; ++seed) {
      Rng rng(seed);
      const Schedule best = space.sample(rng);
      std::vector<Trial> trials{{ranked[0], 1.0 + distance(ranked[0], best)}};
      const auto is_new = [&](const Schedule& s) {
        return std::ranges::count(trials, s, &Trial::schedule) == 0;
      };
      for (int batch = 0; batch < 16; ++batch) {
        const SearchState state{space, ranked, trials, is_new, predict_from_neighbours(trials, work, setting),
                                rng};
        for (const Schedule& s : strategy_named(strategy)(state, 8)) {
          EXPECT_TRUE(is_new(s) && applies(s, work, setting));
          trials.push_back({s, 1.0 + distance(s, best)});
        }
        std::ranges::stable_sort(trials, {}, &Trial::seconds);
      }
      total += trials[0].seconds - 1;
    }
    return total;
  };
  const double blind = std::min(total_distance("random"), total_distance("grid"));
  EXPECT_LT(total_distance("genetic"), blind);
  EXPECT_LT(total_distance("evolutionary"), blind);
}

}  // namespace
}  // namespace strop::test
