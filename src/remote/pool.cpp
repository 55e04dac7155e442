#include "remote/pool.h"

#include <algorithm>
#include <future>

#include "base/clock.h"
#include "base/interrupt.h"

namespace strop {
namespace {

constexpr auto time_between_polls = std::chrono::milliseconds(50);

/// A remote worker's first failure may be its network's.
constexpr int attempts_on_a_network = 2;

/// For the last worker to come back, as after a break in a wireless network.
constexpr double seconds_of_patience = 8;
constexpr auto time_between_attempts = std::chrono::milliseconds(500);

}  // namespace

Pool::Pool(std::vector<Address> addresses, bool is_local) : is_local_(is_local) {
  for (Address& address : addresses) members_.emplace_back(Member{Connection(std::move(address))});
}

void Pool::start_all() {
  std::atomic<bool> is_interrupted = false;
  const Poll poll = [&] { require(!is_interrupted, "interrupted"); };
  std::vector<std::future<bool>> starts;
  for (Member& member : members_)
    starts.push_back(std::async(std::launch::async, &Pool::is_reachable, this, std::ref(member), poll));
  try {
    for (std::future<bool>& start : starts) {
      while (start.wait_for(time_between_polls) != std::future_status::ready) poll_interrupt();
      start.get();
    }
  } catch (...) {
    is_interrupted = true;
    throw;
  }
}

void Pool::retire_if(const std::function<std::string(const worker::Hello&)>& objection) {
  for (Member& member : members_) {
    const std::string reason = member.is_lost ? "" : objection(member.connection.hello());
    if (reason.empty()) continue;
    warn(fmt::format("{} is not used: {}", member.connection.name(), reason));
    member.is_lost = true;
    member.connection.stop();
  }
}

std::vector<worker::Hello> Pool::hellos() {
  const std::lock_guard lock(mutex_.get());
  std::vector<worker::Hello> all;
  for (const Member& member : members_) {
    if (!member.is_lost) all.push_back(member.connection.hello());
  }
  return all;
}

bool Pool::give_up(Member& member) {
  const std::lock_guard lock(mutex_.get());
  member.is_lost = std::ranges::count(members_, false, &Member::is_lost) > 1;
  return member.is_lost;
}

bool Pool::is_reachable(Member& member, const Poll& poll) {
  const bool has_worked = !is_local_ && !member.connection.hello().host.processor.empty();
  for (const Stopwatch watch;; std::this_thread::sleep_for(time_between_attempts)) {
    try {
      member.connection.start(poll);
      return true;
    } catch (const Unreachable& error) {
      if (give_up(member)) {
        warn(fmt::format("{}; going on without it", error.what()));
        return false;
      }
      if (!has_worked || watch.elapsed() > seconds_of_patience) throw;
    }
    if (poll) poll();
  }
}

/// In a forked child they are gone, and may have left anything half done.
void Pool::forget_other_threads() {
  std::construct_at(&freed_);
  for (Member& member : members_) {
    member.is_busy = false;
    std::construct_at(&member.connection.objects);
    member.connection.stop();
  }
}

/// Waits for a free one. It prefers the one that this thread used last, which has the thread's tensors and
/// models, and then one that no thread has used.
Pool::Member& Pool::take(const Poll& poll) {
  for (;;) {
    std::unique_lock lock(mutex_.get());
    if (std::exchange(depth_, fork_depth()) != fork_depth()) forget_other_threads();
    const auto is_free = [](const Member& member) { return !member.is_busy && !member.is_lost; };
    const auto preference = [&](const Member& member) {
      return std::tuple(is_free(member), member.last_user == std::this_thread::get_id(),
                        member.last_user == std::thread::id());
    };
    if (Member& best = *std::ranges::max_element(members_, {}, preference); is_free(best)) {
      best.is_busy = true;
      best.last_user = std::this_thread::get_id();
      return best;
    }
    freed_.wait_for(lock, time_between_polls);
    lock.unlock();
    if (poll) poll();
  }
}

void Pool::use(const Work& work, const Poll& poll) {
  for (int attempts = is_local_ ? 1 : attempts_on_a_network;;) {
    Member& member = take(poll);
    const auto give_back = [this](Member* taken) {
      const std::lock_guard lock(mutex_.get());
      taken->is_busy = false;
      freed_.notify_all();
    };
    const std::unique_ptr<Member, decltype(give_back)> lease(&member, give_back);
    if (!is_reachable(member, poll)) continue;
    try {
      work(member.connection);
      return;
    } catch (const WorkerFailed&) {
      const bool was_lost = !is_local_ && !is_reachable(member, poll);  // which is not the work's fault
      if (!was_lost && --attempts == 0) throw;
    }
  }
}

}  // namespace strop
