#include "remote/runner.h"

#include <algorithm>

#include "base/interrupt.h"

namespace strop {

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
    builders_.retire_if(
        [](const worker::Hello& hello) { return hello.compiles ? "" : "it has no code generator"; });
    has_builders_ = !builders_.hellos().empty();
  } catch (const Unreachable& error) {
    warn(fmt::format("{}; it compiles nothing", error.what()));
  }
}

std::shared_ptr<Runner> Runner::over_ssh(const std::string& url) {
  return std::make_shared<Runner>(std::vector{ssh_address(url)}, std::vector<Address>(), false);
}

Gpu Runner::find_gpu(std::string_view name) {
  const std::string key(name);
  if (const std::lock_guard lock(gpus_mutex_.get()); gpus_.contains(key)) return gpus_[key];
  worker::Reply reply;
  devices.use([&](Connection& worker) { reply = worker.ask({.gpu = key}, poll_interrupt); }, poll_interrupt);
  within("on the runner", [&] { worker::require_success(reply); });
  const std::lock_guard lock(gpus_mutex_.get());
  return gpus_[key] = reply.gpu;
}

std::vector<std::string> Runner::compile(const std::vector<std::string>& texts, const Poll& poll) {
  std::vector<std::string> objects;
  Pool& pool = has_builders_ ? builders_ : devices;
  try {
    pool.use([&](Connection& worker) { objects = worker.ask({.texts = texts}, poll).objects; }, poll);
  } catch (const WorkerFailed& error) {
    warn(fmt::format("some candidates are compiled here instead: {}", error.what()));
  } catch (const Unreachable& error) {
    if (&pool == &devices) throw;
    if (has_builders_.exchange(false)) warn(fmt::format("{}; it compiles nothing more", error.what()));
  }
  return objects.size() == texts.size() ? objects : std::vector<std::string>();
}

}  // namespace strop
