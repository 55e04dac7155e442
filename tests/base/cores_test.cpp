#include "base/atomic_write.h"
#include "base/files.h"
#include "support/harness.h"

namespace strop::test {
namespace {

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const std::string root = fresh_folder();
  for (const auto& [path, text] : files) write_atomically(root + path, text);
  return cores_by_quota(root);
}

TEST(Cores, TheLeastQuotaAboveAProcessCounts) {
  EXPECT_EQ(quota_with({{"/proc/self/cgroup", "0::/pods/one/worker\n"},
                        {"/sys/fs/cgroup/pods/cpu.max", "800000 100000\n"},
                        {"/sys/fs/cgroup/pods/one/cpu.max", "150000 100000\n"},
                        {"/sys/fs/cgroup/pods/one/worker/cpu.max", "max 100000\n"}}),
            2);
}

TEST(Cores, AContainerOfVersionOneSeesItsQuotaAtTheTop) {
  EXPECT_EQ(quota_with({{"/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n"},
                        {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                        {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
}

TEST(Cores, ThereMayBeNoQuota) {
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{"/proc/self/cgroup", "1:cpu:/\n0::/\n"},
                        {"/sys/fs/cgroup/cpu.max", "max 100000\n"},
                        {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                        {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
}

TEST(Cores, NoJobStartsLongAfterOneHasFailed) {
  std::atomic<int> started = 0;
  const auto job = [&](int number) {
    ++started;
    require(number != 3, "job 3");
    usleep(1000);
  };
  EXPECT_THAT([&] { for_each_on_all_cores(100'000, job); }, fails_with("job 3"));
  EXPECT_LT(started, 50'000);
}

}  // namespace
}  // namespace strop::test
