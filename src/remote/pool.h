#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/fork.h"
#include "remote/connection.h"

namespace strop {

/// Workers that any thread may use. Each does one thing at a time, and one that is lost is done without,
/// unless it is the last.
class Pool {
 public:
  using Work = std::function<void(Connection&)>;

  /// Workers are started when they are first used.
  explicit Pool(std::vector<Address> addresses, bool is_local = false);

  /// Starts all at once, and warns of those that cannot be reached. Throws Unreachable if none can.
  void start_all();
  /// Warns of each for which `objection` gives a reason, and does without it.
  void retire_if(const std::function<std::string(const worker::Hello&)>& objection);

  /// Waits for a free worker. If that is lost, the work is done again on another. Throws a WorkerFailed if
  /// the work itself is at fault, and Unreachable if no worker is left.
  void use(const Work& work, const Poll& poll);

  /// What the workers that are left said of themselves.
  std::vector<worker::Hello> hellos();

 private:
  struct Member {
    Connection connection;
    bool is_busy = false;
    bool is_lost = false;
    std::thread::id last_user{};
  };

  Member& take(const Poll& poll);
  void forget_other_threads();
  /// Marks it as lost and returns true, unless it is the last.
  bool give_up(Member& member);
  /// Starts it if need be. Returns false after giving it up, and throws Unreachable for the last.
  bool is_reachable(Member& member, const Poll& poll);

  std::deque<Member> members_;
  bool is_local_;
  int depth_ = fork_depth();
  Renewed<std::mutex> mutex_;
  std::condition_variable freed_;
};

}  // namespace strop
