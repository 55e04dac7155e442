// strop-worker: runs and times generated code for a strop that may be on another machine. A kernel that
// crashes or hangs takes nothing else with it. It talks over its standard input and output, and opens no
// port.

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include "worker/server.h"

namespace {

using namespace strop::worker;

/// Absent at the end of the input. It grows as its bytes arrive, so that a false length costs no memory.
std::optional<std::string> next_message() {
  constexpr size_t most_at_once = 16 << 20;
  std::string message;
  while (const size_t missing = std::min(missing_from(message), most_at_once)) {
    message.resize(message.size() + missing);
    if (!std::cin.read(&message[message.size() - missing], static_cast<std::streamsize>(missing)))
      return std::nullopt;
  }
  return message;
}

/// A kernel that hangs would never see the end of the input.
void exit_when_nobody_listens() {
  pollfd output{STDOUT_FILENO, 0, 0};
  while (poll(&output, 1, -1) < 0 && errno == EINTR) {
  }
  _exit(0);
}

}  // namespace

int main(int count, char** /*arguments*/) {
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  try {
    std::ios::sync_with_stdio(false);
    std::cout << greeting();
    if (count > 1 || isatty(STDIN_FILENO) != 0) {
      std::cout << "strop starts this program itself, as in: strop tune MODEL --runner ssh://THIS-MACHINE\n";
      return 0;
    }
    std::thread(exit_when_nobody_listens).detach();
    std::cout << to_message(Server::hello()) << std::flush;
    Server server;
    while (const std::optional<std::string> message = next_message())
      std::cout << to_message(server.reply_to(from_message<Request>(*message))) << std::flush;
  } catch (const std::exception& error) {
    std::cerr << "strop-worker: " << error.what() << '\n';
    return 1;
  }
}
