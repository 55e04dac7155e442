#include "base/atomic_write.h"

#include <filesystem>

#include "support/harness.h"

namespace strop::test {
namespace {

TEST(AtomicWrite, ANameMayBeAsLongAsTheSystemAllows) {
  const std::string path = fresh_folder() + "/" + std::string(255, 'x');
  const std::string_view bytes = "bytes";
  write_atomically(path, {&bytes, 1}, Owner::user);
  EXPECT_EQ(std::filesystem::file_size(path), bytes.size());
  const auto write_longer = [&] { write_atomically(path + "x", {&bytes, 1}, Owner::user); };
  EXPECT_THAT(write_longer, fails_with("cannot write it: File name too long"));
}

TEST(AtomicWrite, AFileThatIsNotConfirmedReplacesNothing) {
  const std::string path = fresh_folder() + "/file";
  write_atomically(path, "old");
  const std::string_view bytes = "the newer";
  const auto write = [&] { write_atomically(path, {&bytes, 1}, Owner::user, [] { fail("stale"); }); };
  EXPECT_THAT(write, fails_with("stale"));
  EXPECT_EQ(std::filesystem::file_size(path), 3);
}

}  // namespace
}  // namespace strop::test
