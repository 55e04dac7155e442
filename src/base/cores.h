#pragma once

#include <functional>

namespace strop {

/// Calls `job` for each number below `count`, and returns when all have ended.
void for_each_on_all_cores(int count, const std::function<void(int)>& job);

}  // namespace strop
