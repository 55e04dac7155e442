#pragma once

#include <map>

#include "remote/channel.h"
#include "worker/protocol.h"

namespace strop {

/// The worker is gone, and with it all that it held.
struct WorkerFailed : InputError {
  using InputError::InputError;
};
struct WorkerTimedOut : WorkerFailed {
  using WorkerFailed::WorkerFailed;
};

/// Called now and then during a wait, which it may end by throwing.
using Poll = std::function<void()>;

/// The number of something on a worker, which drops it once the last copy has gone.
using RemoteHandle = std::shared_ptr<const int64_t>;
RemoteHandle new_remote_handle();

/// One worker, for one thread at a time. After a failure it can be started again.
class Connection {
 public:
  /// In seconds, for any request but the timing of a candidate, which the user limits.
  static constexpr double usual_timeout = 600;

  explicit Connection(Address address) : address_(std::move(address)) {}

  /// Starts the worker unless it is running. Throws Unreachable, with the cause.
  void start(const Poll& poll);
  void stop() { channel_.reset(); }
  /// Throws a WorkerFailed if there is no reply.
  worker::Reply ask(worker::Request request, const Poll& poll, double timeout = usual_timeout);

  const std::string& name() const { return address_.name; }
  const worker::Hello& hello() const { return hello_; }

  /// What this worker holds under a handle.
  struct RemoteObject {
    std::weak_ptr<const int64_t> handle;
    std::optional<Digest> inputs{};  ///< of a model's last call
  };
  std::map<int64_t, RemoteObject> objects;

 private:
  class Wait;

  void greet(const Wait& wait);
  void send(std::string_view bytes, const Wait& wait);
  /// Appends up to `most` bytes.
  void receive(std::string& bytes, size_t most, const Wait& wait);
  template <class Message>
  Message receive(const Wait& wait);
  /// The bytes that a `send` or a `recv` moved. Throws a WorkerFailed if the other end is gone.
  size_t moved(ssize_t outcome);

  Address address_;
  std::unique_ptr<Channel> channel_;
  worker::Hello hello_;
};

}  // namespace strop
