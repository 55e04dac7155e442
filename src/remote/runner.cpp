#include "remote/runner.h"

#include <algorithm>
#include <future>

#include "base/interrupt.h"

namespace strop {
namespace {

constexpr auto time_between_polls = std::chrono::milliseconds(50);

/// A remote worker's first failure may be its network's.
constexpr int attempts_on_a_network = 2;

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
  if (!members_.empty() && hellos().empty()) throw Unreachable(last_loss_);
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

bool Pool::is_reachable(Member& member, const Poll& poll) {
  try {
    member.connection.start(poll);
    return true;
  } catch (const Unreachable& error) {
    std::unique_lock lock(mutex_.get());
    member.is_lost = true;
    last_loss_ = error.what();
    const bool has_others = !std::ranges::all_of(members_, &Member::is_lost);
    lock.unlock();
    if (has_others) warn(fmt::format("{}; going on without it", error.what()));
    return false;
  }
}

/// The one that this thread used last, if that is free, since it has the thread's tensors and models.
Pool::Member& Pool::take(const Poll& poll) {
  for (;;) {
    std::unique_lock lock(mutex_.get());
    if (std::ranges::all_of(members_, &Member::is_lost)) throw Unreachable(last_loss_);
    const auto preference = [](const Member& member) {
      return std::tuple(!member.is_busy && !member.is_lost, member.last_user == std::this_thread::get_id(),
                        member.last_user == std::thread::id());
    };
    if (Member& best = *std::ranges::max_element(members_, {}, preference); std::get<0>(preference(best))) {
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
      if ((is_local_ || is_reachable(member, poll)) && --attempts == 0) throw;
    }
  }
}

Runner::Runner(std::vector<Address> measuring, std::vector<Address> building, bool devices_compile)
    : devices(std::move(measuring)), builders_(std::move(building)) {
  devices.start_all();
  const std::vector<worker::Hello> all = devices.hellos();
  require<Unreachable>(!all.empty(), "a runner needs a machine to measure on");
  const auto count_alike = [&](const worker::Hello& one) {
    return std::ranges::count(all, one.host, &worker::Hello::host);
  };
  host_ = std::ranges::max(all, {}, count_alike).host;
  devices.retire_if([&](const worker::Hello& hello) {
    const auto described = [](const Host& host) {
      return fmt::format("{} cores of {}", host.cores, host.processor);
    };
    return hello.host == host_
               ? ""
               : fmt::format("its hardware ({}) differs from the others' ({}), so give it another key",
                             described(hello.host), described(host_));
  });
  devices_compile_ = devices_compile && std::ranges::all_of(devices.hellos(), &worker::Hello::compiles);
  try {
    builders_.start_all();
  } catch (const Unreachable& error) {
    warn(fmt::format("{}; it compiles nothing", error.what()));
  }
  builders_.retire_if(
      [](const worker::Hello& hello) { return hello.compiles ? "" : "it has no code generator"; });
  has_builders_ = !builders_.hellos().empty();
}

std::shared_ptr<Runner> Runner::over_ssh(const std::string& url) {
  return std::make_shared<Runner>(std::vector{ssh_address(url)}, std::vector<Address>(), false);
}

std::vector<std::string> Runner::compile(const std::vector<std::string>& texts, const Poll& poll) {
  std::vector<std::string> objects;
  try {
    compilers().use([&](Connection& worker) { objects = worker.ask({.texts = texts}, poll).objects; }, poll);
  } catch (const WorkerFailed& error) {
    warn(fmt::format("some candidates are compiled here instead: {}", error.what()));
  } catch (const Unreachable& error) {
    if (!has_builders_) throw;
    warn(fmt::format("{}; candidates are compiled here from now on", error.what()));
  }
  return objects.size() == texts.size() ? objects : std::vector<std::string>();
}

}  // namespace strop
