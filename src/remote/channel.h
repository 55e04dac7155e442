#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"

namespace strop {

/// No worker can be had there. It is the user's to mend, and no reason to fall back to PyTorch.
struct Unreachable : InputError {
  using InputError::InputError;
};

/// A socket whose other end is a worker's input and output.
class Channel {
 public:
  /// It takes the socket over.
  explicit Channel(int socket) : socket_(socket) {}
  /// Runs a program that is found on the PATH. Its errors are kept for `close`, or else go where this
  /// process's do.
  Channel(std::vector<std::string> command, bool keeps_errors);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(0); }

  int socket() const { return socket_; }

  /// Gives its program `patience` seconds to end by itself. Returns the last of its errors, or how it ended.
  std::string close(double patience);

 private:
  int socket_ = -1;
  int errors_ = -1;
  pid_t process_ = 0;
  pid_t parent_ = 0;  // a forked child leaves the process alone
};

/// How to reach one worker, again and again.
struct Address {
  std::string name;
  std::function<std::unique_ptr<Channel>()> open;
};

/// Starts the `strop-worker` that came with this strop.
Address local_address();

/// Parses "ssh://[USER@]HOST[:PORT][/PATH]". PATH is the worker's, and "/~/" begins one in the user's home.
Address ssh_address(const std::string& url);

}  // namespace strop
