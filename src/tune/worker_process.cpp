#include "tune/worker_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/clock.h"
#include "base/files.h"

namespace strop {
namespace {

constexpr int milliseconds_between_polls = 500;

std::string ending(int status) {
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : fmt::format("status {}", WEXITSTATUS(status));
}

}  // namespace

/// A pair of sockets and not pipes, since writing to a dead worker must not raise SIGPIPE.
void WorkerProcess::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail<InputError>("cannot start strop-worker: {}", std::strerror(errno));
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO})
    posix_spawn_file_actions_adddup2(&files, ends[1], stream);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);  // Ctrl-C is not a candidate's fault
  std::string path = installed_file("strop-worker");
  const std::array<char*, 2> arguments{path.data(), nullptr};
  pid_t process = 0;
  const int problem = posix_spawn(&process, path.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  if (problem != 0) close(ends[0]);
  require<InputError>(problem == 0, "cannot start {}: {}", path, std::strerror(problem));
  process_ = process;
  socket_ = ends[0];
}

int WorkerProcess::stop() {
  int status = 0;
  if (process_ == 0) return status;
  kill(process_, SIGKILL);
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
  }
  close(socket_);
  process_ = 0;
  return status;
}

std::string WorkerProcess::exchange(std::string_view request, double timeout,
                                    const std::function<void()>& poll) {
  const Stopwatch watch;
  std::string reply;
  while (worker::missing_from(reply) > 0) {
    const double left = timeout - watch.elapsed();
    require<WorkerTimedOut>(left > 0, "no answer in {:.3g} s", timeout);
    pollfd wanted{socket_, static_cast<short>(request.empty() ? POLLIN : POLLOUT), 0};
    if (::poll(&wanted, 1, static_cast<int>(std::min<double>(1e3 * left + 1, milliseconds_between_polls))) <=
        0) {
      if (poll) poll();
      continue;
    }
    std::array<char, 4096> part{};
    const ssize_t moved = request.empty()
                              ? recv(socket_, part.data(), part.size(), MSG_DONTWAIT)
                              : send(socket_, request.data(), request.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (moved <= 0) fail<WorkerDied>("the worker ended: {}", ending(stop()));
    if (request.empty()) reply.append(part.data(), moved);
    request.remove_prefix(std::min<size_t>(moved, request.size()));
  }
  return reply;
}

worker::Answer WorkerProcess::run(const worker::Job& job, double timeout, const std::function<void()>& poll) {
  if (process_ == 0) start();
  try {
    return worker::answer_in(exchange(worker::to_message(job), timeout, poll));
  } catch (...) {
    stop();
    throw;
  }
}

}  // namespace strop
