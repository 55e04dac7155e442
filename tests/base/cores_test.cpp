#include "base/atomic_write.h"
#include "base/files.h"
#include "base/topology.h"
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

/// A hybrid: processors 0 and 1 are one large core, and 2 to 5 are small cores that share an L2.
TEST(Cores, AreCountedPhysicallyWithTheirShareOfEachCache) {
  const std::string root = fresh_folder();
  for (int processor = 0; processor < 6; ++processor) {
    const bool is_large = processor < 2;
    const auto write = [&](const std::string& name, const std::string& text) {
      write_atomically(fmt::format("{}/sys/devices/system/cpu/cpu{}/{}", root, processor, name), text + "\n");
    };
    const std::string own = fmt::format("00,{:08x}", is_large ? 3 : 1 << processor);
    write("topology/thread_siblings", own);
    const std::vector<std::array<std::string, 4>> caches{
        {"1", "Instruction", "16K", own},
        {"1", "Data", is_large ? "48K" : "32K", own},
        {"2", "Unified", "2048K", is_large ? own : "00,0000003c"},
        {"3", "Unified", "30720K", "00,0000003f"}};
    for (int i = 0; i < length(caches); ++i) {
      for (int field = 0; const char* name : {"level", "type", "size", "shared_cpu_map"})
        write(fmt::format("cache/index{}/{}", i, name), caches[i].at(field++));
    }
  }
  const auto found = [&](const std::vector<int>& processors) {
    const auto [cores, l1, l2, l3] = topology_of(processors, root);
    return std::array<int64_t, 4>{cores, l1 >> 10, l2 >> 10, l3 >> 10};
  };
  EXPECT_THAT(found({0, 1}), testing::ElementsAre(1, 48, 2048, 30720));
  EXPECT_THAT(found({0, 1, 2, 3, 4, 5}), testing::ElementsAre(5, 32, 512, 30720));
  EXPECT_THAT(found({8, 9}), testing::ElementsAre(2, 0, 0, 0));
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
