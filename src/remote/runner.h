#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "remote/connection.h"

namespace strop {

/// Workers that any thread may use. Each does one thing at a time, and one that is lost is done without.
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

  /// Of those that are left.
  std::vector<worker::Hello> hellos();

 private:
  struct Member {
    Connection connection;
    bool is_busy = false;
    bool is_lost = false;
    std::thread::id last_user{};
  };

  Member& take(const Poll& poll);
  bool is_reachable(Member& member, const Poll& poll);

  std::deque<Member> members_;
  bool is_local_;
  std::string last_loss_;
  Renewed<std::mutex> mutex_;
  std::condition_variable freed_;
};

/// Where models are run and timed: one or more machines of one kind, and perhaps others that compile for
/// them.
class Runner {
 public:
  /// A worker on this machine.
  Runner() : devices({local_address()}, true), builders_({}), host_(this_host()) {}
  /// Connects to all. Devices that differ from most of the others are left out, with a warning.
  Runner(std::vector<Address> measuring, std::vector<Address> building, bool devices_compile);

  /// Of "ssh://...".
  static std::shared_ptr<Runner> over_ssh(const std::string& url);

  const Host& host() const { return host_; }

  /// Whether some workers compile.
  bool compiles() { return !compilers().hellos().empty() && (has_builders_ || devices_compile_); }
  /// The object code of each text. Empty if the workers could not give it.
  std::vector<std::string> compile(const std::vector<std::string>& texts, const Poll& poll);

  Pool devices;

 private:
  Pool& compilers() { return has_builders_ ? builders_ : devices; }

  Pool builders_;
  Host host_;
  bool has_builders_ = false;
  bool devices_compile_ = false;
};

}  // namespace strop
