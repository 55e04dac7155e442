#include "runtime/work_sharing.h"

#include <gmock/gmock.h>

#include <cmath>
#include <condition_variable>
#include <functional>
#include <random>
#include <thread>

namespace strop {
namespace {

/// Lets one thread run at a time, and may pass to another before each access to a counter.
class Interleaving {
 public:
  enum class Order : uint8_t { lockstep, random, one_by_one };

  /// Returns the number of accesses.
  int64_t run(std::vector<int> threads, Order order, const std::function<void(int)>& work) {
    order_ = order;
    running_ = std::move(threads);
    turn_ = running_.front();
    accesses_ = 0;
    std::vector<std::jthread> all;
    for (const int thread : std::vector(running_)) {
      all.emplace_back([&, thread] {
        std::unique_lock lock(mutex_);
        woken_.at(thread).wait(lock, [&] { return turn_ == thread; });
        lock.unlock();
        work(thread);
        lock.lock();
        std::erase(running_, thread);
        if (!running_.empty()) pass_on();
      });
    }
    all.clear();
    return accesses_;
  }

  void access() {
    std::unique_lock lock(mutex_);
    ++accesses_;
    if (running_.empty()) return;
    const int own = turn_;
    pass_on();
    woken_.at(own).wait(lock, [&] { return turn_ == own; });
  }

 private:
  void pass_on() {
    const auto later = std::ranges::upper_bound(running_, turn_);
    turn_ = order_ == Order::random                                ? running_[random_() % running_.size()]
            : order_ == Order::lockstep && later != running_.end() ? *later
                                                                   : running_.front();
    woken_.at(turn_).notify_one();
  }

  std::mutex mutex_;
  std::array<std::condition_variable, 128> woken_;
  std::vector<int> running_;
  Order order_ = Order::lockstep;
  int turn_ = 0;
  int64_t accesses_ = 0;
  std::minstd_rand random_{1};  // NOLINT(*-msc51-cpp, bugprone-random-generator-seed)
};

Interleaving& interleaving() {
  static Interleaving only;
  return only;
}

struct Counted {
  int64_t value;

  int64_t load(std::memory_order /*order*/) const {
    interleaving().access();
    return value;
  }
  void store(int64_t next, std::memory_order /*order*/) {
    interleaving().access();
    value = next;
  }
  int64_t fetch_add(int64_t more, std::memory_order /*order*/) {
    interleaving().access();
    return std::exchange(value, value + more);
  }
  bool compare_exchange_weak(int64_t& expected, int64_t next, std::memory_order /*order*/) {
    interleaving().access();
    if (std::exchange(expected, value) != value) return false;
    value = next;
    return true;
  }
};

using Order = Interleaving::Order;
constexpr std::array orders{Order::lockstep, Order::random, Order::one_by_one};

/// Checks that each item runs once, and that the round ends no sooner. Returns the accesses.
int64_t check_round(WorkSharing<Counted>& sharing, const Round& round, const std::vector<int>& present,
                    Order order) {
  std::vector<int> runs(round.work_items);
  const int64_t accesses = interleaving().run(present, order, [&](int thread) {
    sharing.work(round, thread, [&](int64_t first, int64_t /*count*/, int64_t i) {
      EXPECT_FALSE(sharing.is_done(round));
      ++runs.at(first + i);
    });
  });
  EXPECT_TRUE(sharing.is_done(round));
  EXPECT_THAT(runs, testing::Each(1));
  return accesses;
}

TEST(WorkSharing, SynchronisationGrowsAsTLogT) {
  constexpr int items_of_a_thread = 2;
  for (int threads = 2; threads <= 128; threads *= 2) {
    for (const Order order : orders) {
      WorkSharing<Counted> sharing(threads);
      const auto accesses =
          check_round(sharing, {int64_t{items_of_a_thread} * threads, 0}, first_integers(threads), order);
      EXPECT_LE(accesses, threads * (8 + 5 * std::log2(threads))) << threads << " threads";
    }
  }
}

TEST(WorkSharing, AnyThreadsMayBeAbsentOrLate) {
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const int threads = 1 + static_cast<int>(random() % 22);
    WorkSharing<Counted> sharing(threads);
    Round earlier;
    for (const Order order : orders) {
      std::vector<int> present = first_integers(threads);
      std::erase_if(present, [&](int thread) { return thread > 0 && random() % 3 == 0; });
      const Round round{static_cast<int64_t>(random() % (3UL * threads)), earlier.end_ticket()};
      check_round(sharing, round, present, order);
      EXPECT_EQ(sharing.work(earlier, threads - 1, [](int64_t, int64_t, int64_t) {}), 0);
      earlier = round;
    }
  }
}

}  // namespace
}  // namespace strop
