#include "base/cores.h"

#include <atomic>
#include <future>
#include <vector>

#include "base/target.h"

namespace strop {

void for_each_on_all_cores(int count, const std::function<void(int)>& job) {
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < count; i = next++) job(i);
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < std::min(count, available_cores()); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace strop
