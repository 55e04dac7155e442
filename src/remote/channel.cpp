#include "remote/channel.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/clock.h"
#include "base/cores.h"
#include "base/files.h"

namespace strop {
namespace {

std::string ending(int status) {
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : fmt::format("status {}", WEXITSTATUS(status));
}

/// The last of its text, on one line and with nothing that a terminal would obey.
std::string end_of_file(int file) {
  constexpr off_t most_bytes = 600;
  std::string text(most_bytes, '\0');
  const off_t start = std::max<off_t>(lseek(file, 0, SEEK_END) - most_bytes, 0);
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), start), 0));
  std::erase(text, '\r');
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, ' ');
  return text.erase(text.find_last_not_of(' ') + 1);
}

}  // namespace

/// A pair of sockets and not pipes, since writing to a dead worker must not raise SIGPIPE.
Channel::Channel(std::vector<std::string> command, bool keeps_errors) : parent_(getpid()) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail<Unreachable>("cannot start {}: {}", command[0], std::strerror(errno));
  socket_ = ends[0];
  errors_ = keeps_errors ? memfd_create("errors", MFD_CLOEXEC) : -1;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO})
    posix_spawn_file_actions_adddup2(&files, ends[1], stream);
  if (errors_ >= 0) posix_spawn_file_actions_adddup2(&files, errors_, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);  // Ctrl-C is not a candidate's fault
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t process = 0;
  const Unpinned unpinned;
  const int problem = posix_spawnp(&process, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  ::close(ends[1]);
  if (problem != 0) close(0);
  require<Unreachable>(problem == 0, "cannot start {}: {}", command[0], std::strerror(problem));
  process_ = process;
}

std::string Channel::close(double patience) {
  std::string cause = "the connection was closed";
  if (const pid_t process = std::exchange(process_, 0); process != 0 && parent_ == getpid()) {
    int status = 0;
    const Stopwatch watch;
    pid_t ended = 0;
    while ((ended = waitpid(process, &status, WNOHANG)) == 0 && watch.elapsed() < patience)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    if (ended == 0) kill(-process, SIGKILL);  // its whole group, which may have ssh's proxy
    while (ended == 0 && waitpid(process, &status, 0) < 0 && errno == EINTR) {
    }
    const std::string errors = errors_ >= 0 ? end_of_file(errors_) : "";
    cause = errors.empty() ? ending(status) : errors;
  }
  for (int* file : {&socket_, &errors_}) {
    if (*file >= 0) ::close(std::exchange(*file, -1));
  }
  return cause;
}

Address local_address() {
  return {"this machine",
          [] { return std::make_unique<Channel>(std::vector{installed_file("strop-worker")}, false); }};
}

}  // namespace strop
