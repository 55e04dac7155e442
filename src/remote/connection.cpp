#include "remote/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>

#include "base/clock.h"
#include "base/text.h"

namespace strop {
namespace {

constexpr double seconds_between_polls = 0.1;
constexpr double seconds_to_greet = 20;
constexpr double seconds_to_exit = 2;

/// A login script may print before the worker starts.
constexpr size_t most_bytes_before_greeting = 64 << 10;

}  // namespace

RemoteHandle new_remote_handle() {
  static std::atomic<int64_t> count = 0;
  return std::make_shared<const int64_t>(++count);
}

/// The time limit of one exchange, and the polls during it.
class Connection::Wait {
 public:
  Wait(double timeout, const Poll& poll) : timeout_(timeout), poll_(poll) {}

  void until_ready(int socket, short event) const {
    for (pollfd wanted{socket, event, 0};;) {
      const double left = timeout_ - watch_.elapsed();
      require<WorkerTimedOut>(left > 0, "no answer in {:.3g} s", timeout_);
      const bool is_ready =
          ::poll(&wanted, 1, static_cast<int>(1e3 * std::min(left, seconds_between_polls)) + 1) > 0;
      if (poll_ && watch_.elapsed() >= polled_ + seconds_between_polls) {
        poll_();
        polled_ = watch_.elapsed();
      }
      if (is_ready) return;
    }
  }

 private:
  double timeout_;
  const Poll& poll_;
  Stopwatch watch_;
  mutable double polled_ = 0;
};

size_t Connection::moved(ssize_t outcome) {
  if (outcome < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  if (outcome <= 0) fail<WorkerFailed>("the worker ended: {}", channel_->close(seconds_to_exit));
  return outcome;
}

void Connection::send(std::string_view bytes, const Wait& wait) {
  while (!bytes.empty()) {
    wait.until_ready(channel_->socket(), POLLOUT);
    bytes.remove_prefix(
        moved(::send(channel_->socket(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL)));
  }
}

void Connection::receive(std::string& bytes, size_t most, const Wait& wait) {
  std::array<char, 64 << 10> part;  // NOLINT(*-member-init): it is only written
  wait.until_ready(channel_->socket(), POLLIN);
  bytes.append(part.data(),
               moved(recv(channel_->socket(), part.data(), std::min(most, part.size()), MSG_DONTWAIT)));
}

template <class Message>
Message Connection::receive(const Wait& wait) {
  const auto blaming_the_worker = [](auto read) {
    try {
      return read();
    } catch (const Error& error) {
      fail<WorkerFailed>("the worker sent nonsense: {}", error.what());
    }
  };
  std::string message;
  while (const size_t missing = blaming_the_worker([&] { return worker::missing_from(message); }))
    receive(message, missing, wait);
  return blaming_the_worker([&] { return worker::from_message<Message>(message); });
}

/// Reads up to the worker's Hello, a byte at a time since the greeting's line has no stated length.
void Connection::greet(const Wait& wait) {
  std::string text;
  size_t start = std::string::npos;
  while (start == std::string::npos || !text.ends_with('\n')) {
    require<WorkerFailed>(text.size() < most_bytes_before_greeting, "what answers is no strop-worker");
    receive(text, 1, wait);
    if (text.ends_with(worker::greeting_start)) start = text.size() - worker::greeting_start.size();
  }
  const auto version_in = [](std::string_view line) {
    constexpr size_t longest = 60;
    line.remove_suffix(1);
    return in_quotes(line.substr(worker::greeting_start.size(), longest));
  };
  const std::string theirs = text.substr(start);
  require<WorkerFailed>(
      theirs == worker::greeting(),
      "its strop-worker has version {}, but this strop needs {}: install the same version there",
      version_in(theirs), version_in(worker::greeting()));
  const auto hello = receive<worker::Hello>(wait);
  if (hello_.host.processor.empty()) hello_ = hello;
  require<WorkerFailed>(hello.host.processor == hello_.host.processor, "it is no longer the same machine");
}

void Connection::start(const Poll& poll) {
  if (channel_) return;
  objects.clear();
  try {
    channel_ = address_.open();
    greet(Wait(seconds_to_greet, poll));
  } catch (const InputError& error) {
    channel_.reset();
    fail<Unreachable>("{}: {}", name(), error.what());
  } catch (...) {
    channel_.reset();
    throw;
  }
}

worker::Reply Connection::ask(worker::Request request, const Poll& poll, double timeout) {
  for (const auto& [number, object] : objects) {
    if (object.handle.expired()) request.drops.push_back(number);
  }
  const std::string message = worker::to_message(request);
  for (const int64_t number : request.drops) objects.erase(number);
  try {
    const Wait wait(timeout, poll);
    send(message, wait);
    auto reply = receive<worker::Reply>(wait);
    require<WorkerFailed>(reply.failure != worker::Reply::Failure::device_lost, "{}", reply.message);
    return reply;
  } catch (...) {
    channel_.reset();
    throw;
  }
}

}  // namespace strop
