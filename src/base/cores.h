#pragma once

#include <functional>
#include <optional>
#include <string>

namespace strop {

/// The least quota, rounded up, of this process's cgroup and those above it. `root` is for tests.
std::optional<int> cores_by_quota(const std::string& root = "");

/// The cores that this thread may use, by its affinity mask and that quota.
int available_cores();

/// Calls `job` with each number below `count`. After an exception it starts no more, and throws that.
void for_each_on_all_cores(int count, const std::function<void(int)>& job);

}  // namespace strop
