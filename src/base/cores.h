#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace strop {

/// The least quota, rounded up, of this process's cgroup and those above it. `root` is for tests.
std::optional<int> cores_by_quota(const std::string& root = "");

/// The numbers of the logical processors in this thread's affinity mask. With OMP_PROC_BIND, loading OpenMP
/// narrows that to its first place, and then those of all its places count.
std::vector<int> allowed_processors();

/// How many of them the quota leaves.
int available_cores();

/// A new thread or process inherits its starter's affinity. While this lives, that has all allowed
/// processors.
class Unpinned {
 public:
  Unpinned();
  Unpinned(const Unpinned&) = delete;
  Unpinned& operator=(const Unpinned&) = delete;
  ~Unpinned();

 private:
  std::vector<int> pinned_to_;  // empty if nothing was changed
};

/// Calls `job` with each number below `count`. After an exception it starts no more, and throws that.
void for_each_on_all_cores(int count, const std::function<void(int)>& job);

}  // namespace strop
