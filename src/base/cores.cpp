#include "base/cores.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <fstream>
#include <future>
#include <set>

#include "base/interrupt.h"
#include "base/numbers.h"

namespace strop {
namespace {

/// The quota of one cgroup, in cores. Where it has none, version 2 says "max 100000" and version 1 says -1.
std::optional<int> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), INT32_MAX));
}

/// Whether address space is left. The C library ends the process if a new thread cannot allocate its
/// thread-local variables.
bool has_room_for_threads() {
  constexpr size_t bytes = 256 << 20;
  void* room = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

using Mask = std::array<cpu_set_t, 8>;  // one set has room for only 1,024

std::vector<int> affinity() {
  Mask mask{};
  sched_getaffinity(0, sizeof(mask), mask.data());
  std::vector<int> processors;
  for (int i = 0, count = CPU_COUNT_S(sizeof(mask), mask.data()); length(processors) < count; ++i) {
    if (CPU_ISSET_S(i, sizeof(mask), mask.data())) processors.push_back(i);
  }
  return processors;
}

/// It fails only if the process has lost all of them meanwhile, and then the system's choice stands.
void set_affinity(const std::vector<int>& processors) {
  Mask mask{};
  for (const int processor : processors) CPU_SET_S(processor, sizeof(mask), mask.data());
  sched_setaffinity(0, sizeof(mask), mask.data());
}

/// Empty unless OpenMP is loaded, and binds its threads.
std::vector<std::vector<int>> openmp_places() {
  const auto places = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size_of_place = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto read_place =
      reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  std::vector<std::vector<int>> all;
  for (int place = 0; places != nullptr && place < places(); ++place)
    read_place(place, all.emplace_back(size_of_place(place)).data());
  return all;
}

}  // namespace

/// A line is "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1. A container may see its own
/// cgroup at the top, under a path that does not exist for it.
std::optional<int> cores_by_quota(const std::string& root) {
  std::optional<int> least;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    const bool is_version_1 = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!is_version_1 && !controllers.empty()) continue;
    const std::string top = root + (is_version_1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      if (const std::optional<int> cores = quota_in(top + path))
        least = std::min(least.value_or(*cores), *cores);
    }
  }
  return least;
}

std::vector<int> allowed_processors() {
  const std::vector<std::vector<int>> places = openmp_places();
  std::vector<int> own = affinity();
  if (places.empty() || !std::ranges::is_permutation(own, places.front())) return own;
  std::set<int> all;
  for (const std::vector<int>& place : places) all.insert(place.begin(), place.end());
  return {all.begin(), all.end()};
}

int available_cores() {
  const int cores = std::max(length(allowed_processors()), 1);
  return std::min(cores, cores_by_quota().value_or(cores));
}

Unpinned::Unpinned() {
  if (const std::vector<int> all = allowed_processors(); all != affinity()) {
    pinned_to_ = affinity();
    set_affinity(all);
  }
}

Unpinned::~Unpinned() {
  if (!pinned_to_.empty()) set_affinity(pinned_to_);
}

void for_each_on_all_cores(int count, const std::function<void(int)>& job) {
  std::atomic<int> next = 0;
  const auto work = [&] {
    try {
      for (int i = next++; i < count; i = next++) {
        poll_interrupt();
        job(i);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  const int threads = has_room_for_threads() ? std::min(count, available_cores()) : 1;
  std::vector<std::future<void>> helpers(std::max(threads - 1, 0));
  const Unpinned unpinned;
  // Where no thread can be started, the work is deferred.
  for (std::future<void>& helper : helpers)
    helper = std::async(std::launch::async | std::launch::deferred, work);
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace strop
