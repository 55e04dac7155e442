#pragma once

#include <sys/types.h>

#include <functional>

#include "base/error.h"
#include "worker/job.h"

namespace strop {

struct WorkerDied : Error {
  using Error::Error;
};
struct WorkerTimedOut : Error {
  using Error::Error;
};

/// A strop-worker, which is started when a job needs one.
class WorkerProcess {
 public:
  WorkerProcess() = default;
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { stop(); }

  /// `poll` is called now and then while it waits, and may throw.
  worker::Answer run(const worker::Job& job, double timeout, const std::function<void()>& poll = {});

  /// Returns its wait status.
  int stop();

 private:
  void start();
  std::string exchange(std::string_view request, double timeout, const std::function<void()>& poll);

  pid_t process_ = 0;
  int socket_ = -1;
};

}  // namespace strop
