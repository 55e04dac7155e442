#include "remote/runner.h"

#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <set>

#include "base/atomic_write.h"
#include "base/files.h"
#include "remote/remote_model.h"
#include "support/sketch.h"
#include "tune/database.h"

namespace strop::test {
namespace {

Address shell(const std::string& script) {
  return {"the board",
          [script] { return std::make_unique<Channel>(std::vector<std::string>{"sh", "-c", script}, true); }};
}

std::string real_worker() { return installed_file("strop-worker"); }

/// Workers whose processes the test can end, and keep from starting again.
class Fleet : public testing::Test {
 protected:
  std::shared_ptr<Runner> start(int count) {
    std::vector<Address> devices;
    for (int i = 0; i < count; ++i)
      devices.push_back(shell(
          fmt::format("test ! -e {0}/off{1} && echo $$ >{0}/{1} && exec {2}", folder_, i, real_worker())));
    options.runner = std::make_shared<Runner>(devices, std::vector<Address>(), true);
    options.database = fresh_folder();
    return options.runner;
  }

  void end_worker(int number) const {
    pid_t process = 0;
    ASSERT_TRUE(std::ifstream(fmt::format("{}/{}", folder_, number)) >> process);
    kill(process, SIGKILL);
  }

  void switch_off(int number) const {
    write_atomically(fmt::format("{}/off{}", folder_, number), "");
    end_worker(number);
  }

  void switch_on(int number) const { std::remove(fmt::format("{}/off{}", folder_, number).c_str()); }

  Compiled compile_layer() {
    return sketch.compile(ops::matmul(sketch.input({96, 64}), sketch.weight({64, 96})), options);
  }

  /// Without the graph tuner, which times a few schedules beyond the trials.
  TuningProgress tune_layer(int64_t trials, const Report& report = {}) {
    compile_layer();
    const std::vector<float> values(96 * 64, 0.5F);
    const std::array<int64_t, 2> shape{96, 64};
    const std::array inputs{TensorView{values.data(), DType::float32, shape}};
    const std::array<const void*, 1> weights{values.data()};
    return tune(std::array{Sample{&sketch.graph, weights, inputs}}, options,
                {.num_trials = trials, .cooldown_ms = 30, .graph_tuner = Solver::off}, report);
  }

  size_t schedules_timed() const {
    std::set<std::string> schedules;
    for (const Record& record : Database(options.database, Database::Access::read).all()) {
      if (record.outcome == Outcome::timed) schedules.insert(record.schedule);
    }
    return schedules.size();
  }

  Sketch sketch;
  CompileOptions options{.threads = 1};

 private:
  std::string folder_ = fresh_folder();
};

TEST_F(Fleet, DevicesShareOneKernelAndNoCandidateIsTriedTwiceOrLostWithItsDevice) {
  const std::shared_ptr<Runner> runner = start(4);
  const TuningProgress outcome = tune_layer(60, [&, is_done = false](const TuningProgress& progress) mutable {
    if (progress.trials < 4 || std::exchange(is_done, true)) return;
    switch_off(0);
    end_worker(1);
  });
  EXPECT_EQ(outcome.trials, 60);
  EXPECT_THAT(outcome.failures, testing::IsEmpty());
  EXPECT_EQ(schedules_timed(), 60);
  EXPECT_EQ(runner->devices.hellos().size(), 3);
}

TEST_F(Fleet, LosingAllDevicesEndsTuningAndKeepsItsRecords) {
  start(2);
  const Report sabotage = [&, is_done = false](const TuningProgress& progress) mutable {
    if (progress.trials < 6 || std::exchange(is_done, true)) return;
    switch_off(0);
    switch_off(1);
  };
  EXPECT_THAT([&] { tune_layer(10000, sabotage); }, fails_with<Unreachable>("the board"));
  EXPECT_GE(schedules_timed(), 4);
}

TEST_F(Fleet, AModelIsSentAgainToTheWorkerThatTakesALostOnesPlace) {
  start(2);
  const Compiled compiled = compile_layer();
  EXPECT_TRUE(sketch.is_right(compiled));
  end_worker(0);
  EXPECT_TRUE(sketch.is_right(compiled));
  switch_off(0);
  EXPECT_TRUE(sketch.is_right(compiled));
}

TEST_F(Fleet, TheLastDeviceIsWaitedFor) {
  start(1);
  const Compiled compiled = compile_layer();
  switch_off(0);
  const std::jthread repair([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(700));
    switch_on(0);
  });
  EXPECT_TRUE(sketch.is_right(compiled));
}

TEST_F(Fleet, AForkedChildGetsAWorkerOfItsOwnThoughAnotherThreadHeldIt) {
  const std::shared_ptr<Runner> runner = start(1);
  const Compiled compiled = compile_layer();
  int status = -1;
  const auto fork_meanwhile = [&](Connection& /*held*/) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(sketch.is_right(compiled) ? 0 : 1);
    }
    waitpid(child, &status, 0);
  };
  runner->devices.use(fork_meanwhile, {});
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(sketch.is_right(compiled));
}

TEST(Runner, SaysWhyItHasNoWorker) {
  const auto connecting = [](const std::string& script) {
    return [script] { Runner({shell(script)}, {}, false); };
  };
  const std::string greeting = worker::greeting();
  for (const auto& [script, cause] : std::vector<std::pair<std::string, std::string>>{
           {"echo 'no route' >&2; exit 255", "the board: the worker ended: no route"},
           {"exit 3", "status 3"},
           {"echo 'strop-worker 9.0 (protocol 7)'; cat",
            "has version \"9.0 (protocol 7)\", but this strop needs"},
           {"yes", "what answers is no strop-worker"},
           {"printf '" + greeting + "'; yes", "the worker sent nonsense"}})
    EXPECT_THAT(connecting(script), fails_with<Unreachable>(cause));
  EXPECT_NO_THROW(connecting("echo Welcome; printf 'no new line'; exec " + real_worker())());
}

TEST(Runner, TakesOnlyPlainNamesForSsh) {
  for (const char* url :
       {"ssh://board", "ssh://pi@10.0.0.7:2222/opt/a b/strop-worker", "ssh://a.b@c@[::1]/~/w"})
    EXPECT_NO_THROW(ssh_address(url)) << url;
  for (const char* url : {"ssh://", "board", "ssh://-oProxyCommand=x", "ssh://a;b", "ssh://$(x)",
                          "ssh://-l@b", "ssh://a b", "ssh://b:x", "ssh://`x`@b", "ssh://a\nb"})
    EXPECT_THAT([&] { ssh_address(url); }, fails_with<InputError>("is not like ssh://user@host")) << url;
}

}  // namespace
}  // namespace strop::test
