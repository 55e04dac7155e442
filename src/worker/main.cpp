// strop-worker: times kernels for the tuner, so that one which crashes or hangs takes nothing else with it.
// It reads jobs from its standard input, and writes an answer to each to its standard output.

#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include "worker/rig.h"

namespace {

using namespace strop::worker;

std::optional<std::string> next_message() {
  std::string message;
  while (const size_t missing = missing_from(message)) {
    message.resize(message.size() + missing);
    if (!std::cin.read(&message[message.size() - missing], static_cast<std::streamsize>(missing)))
      return std::nullopt;
  }
  return message;
}

Answer answer_to(const std::string& message, Rig& rig) {
  try {
    return rig.answer(job_in(message));
  } catch (const strop::Error& error) {
    return {error.what()};
  }
}

}  // namespace

int main() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // a kernel that hangs would never see the end of the input
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  try {
    std::ios::sync_with_stdio(false);
    Rig rig;
    while (const std::optional<std::string> message = next_message())
      std::cout << to_message(answer_to(*message, rig)) << std::flush;
  } catch (const std::exception& error) {
    std::cerr << "strop-worker: " << error.what() << '\n';
    return 1;
  }
}
