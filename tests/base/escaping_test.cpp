#include "base/escaping.h"

#include <gtest/gtest.h>

namespace strop::test {
namespace {

TEST(Escaping, OnlyValidUtf8Stays) {
  EXPECT_EQ(as_utf8("aß入\U0001F600\x1b"), "aß入\U0001F600\x1b");
  EXPECT_EQ(as_utf8("\xff-\x80-\xe5\x85"), R"(\xff-\x80-\xe5\x85)");
  EXPECT_EQ(as_utf8("\xc0\x9b"), R"(\xc0\x9b)") << "a long form of ESC";
  EXPECT_EQ(as_utf8("\xed\xa0\x80"), R"(\xed\xa0\x80)") << "a surrogate";
  EXPECT_EQ(as_utf8("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)") << "beyond Unicode";
}

TEST(Escaping, ATerminalGetsNoControlCharacters) {
  EXPECT_EQ(for_terminal("入\x1b[2J\r\x7f\xc2\x9b\x9b\t\n"), "入\\x1b[2J\\x0d\\x7f\\xc2\\x9b\\x9b\t\n");
}

}  // namespace
}  // namespace strop::test
