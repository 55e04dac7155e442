#include "runtime/threads.h"

#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "base/target.h"

namespace strop {
namespace {

TEST(Threads, HelpersLeaveTheCoresToCallers) {
  struct Gate {
    std::latch all_inside{available_cores()};
    std::latch may_leave{1};
  } gate;
  const auto wait = [](void* state, int /*thread*/) {
    static_cast<Gate*>(state)->all_inside.count_down();
    static_cast<Gate*>(state)->may_leave.wait();
  };
  std::vector<std::jthread> callers(available_cores());
  for (std::jthread& caller : callers) caller = std::jthread(run_parallel, Team::own, 1, +wait, &gate);
  gate.all_inside.wait();
  const auto expect_alone = [](void* /*state*/, int thread) {
    EXPECT_EQ(thread, 0);
    EXPECT_FALSE(is_in_the_way(0));
    EXPECT_TRUE(is_in_the_way(1));
  };
  run_parallel(Team::own, 2, expect_alone, nullptr);
  gate.may_leave.count_down();
  callers.clear();
  EXPECT_FALSE(is_in_the_way(1));
}

}  // namespace
}  // namespace strop
