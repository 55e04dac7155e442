#include "runtime/perf_map.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace strop {
namespace {

std::string lines_for(const Phase& phase, std::string_view activity) {
  std::map<const LoadedCode*, std::vector<const Step*>> users;
  for (const Step& step : phase.steps) {
    if (step.code->function() != nullptr) users[step.code.get()].push_back(&step);
  }
  std::string lines;
  for (const auto& [code, steps] : users) {
    lines += fmt::format("{:x} {:x} strop {}{}{}\n", reinterpret_cast<uintptr_t>(code->function()),
                         code->function_bytes(), activity, in_quotes(steps[0]->origin),
                         steps.size() > 1 ? fmt::format(" and {} more", steps.size() - 1) : "");
  }
  return lines;
}

}  // namespace

void name_kernels_for_perf(const Plan& plan) {
  if (!is_set("STROP_PERF_MAP") && !is_set("PERF_BUILDID_DIR")) return;  // perf sets that for its children
  const std::string lines = lines_for(plan.prepare, "preparing ") + lines_for(plan.run, "");
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());  // perf looks nowhere else
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  const bool written = file >= 0 && write(file, lines.data(), lines.size()) == std::ssize(lines);
  const int cause = errno;
  if (file >= 0) close(file);
  if (!written) warn(fmt::format("{}: cannot write the kernels' names: {}", path, std::strerror(cause)));
}

}  // namespace strop
