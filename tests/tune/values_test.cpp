#include "worker/values.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace strop::worker {
namespace {

/// Whether 2000 codes of the value `usual` agree with a copy in which `count` have the value `other`.
template <class Code>
bool agrees(DType dtype, Code usual, Code other, int count = 1) {
  const std::vector<Code> expected(2000, usual);
  std::vector<Code> got = expected;
  std::fill_n(got.begin(), count, other);
  const auto bytes = [](const std::vector<Code>& codes) {
    return std::string_view(reinterpret_cast<const char*>(codes.data()), codes.size() * sizeof(Code));
  };
  return agree(bytes(got), bytes(expected), dtype);
}

TEST(Agreement, AFewCodesMayBeOffByOne) {
  EXPECT_TRUE(agrees<uint8_t>(DType::uint8, 127, 128, 2));
  EXPECT_TRUE(agrees<int8_t>(DType::int8, 0, -1));
  EXPECT_TRUE(agrees<uint16_t>(DType::uint16, 32767, 32768));
  EXPECT_TRUE(agrees<int16_t>(DType::int16, 0, -1));
  EXPECT_FALSE(agrees<uint8_t>(DType::uint8, 127, 128, 3));
  EXPECT_FALSE(agrees<uint8_t>(DType::uint8, 5, 7));
}

TEST(Agreement, CodesAreComparedWholeAndDoNotWrap) {
  EXPECT_FALSE(agrees<int16_t>(DType::int16, 5, 261, 2000));
  EXPECT_FALSE(agrees<uint8_t>(DType::uint8, 255, 0));
  EXPECT_FALSE(agrees<int8_t>(DType::int8, 127, -128));
}

TEST(Agreement, OtherIntegersAreExact) {
  EXPECT_FALSE(agrees<int32_t>(DType::int32, 5, 6));
  EXPECT_FALSE(agrees<uint8_t>(DType::boolean, 0, 1));
}

}  // namespace
}  // namespace strop::worker
