#include "base/files.h"

#include "support/harness.h"

namespace strop::test {
namespace {

TEST(Files, AFileThatCannotBeCreatedGivesTheTrueCause) {
  const std::string path = fresh_folder() + "/" + std::string(250, 'x');  // no room for the temporary suffix
  const std::string_view bytes = "bytes";
  EXPECT_THAT([&] { write_durably(path, {&bytes, 1}); }, fails_with("cannot write it: File name too long"));
}

}  // namespace
}  // namespace strop::test
