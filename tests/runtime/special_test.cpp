#include "runtime/special.h"

#include <gtest/gtest.h>

#include <cmath>

// The expected values are PyTorch's.

namespace strop::special {
namespace {

TEST(Special, BesselKTakesTheSmallestArguments) {
  EXPECT_NEAR(bessel_k(0, 1e-310), 713.9173103438125, 1e-12);
  EXPECT_DOUBLE_EQ(bessel_k(1, 1e-308), 1e308);
  EXPECT_EQ(scaled_bessel_k(1, 1e-310), HUGE_VAL);
}

TEST(Special, ADegreeBeyondInt64GivesZero) {
  for (const double degree : {1e19, HUGE_VAL}) {
    EXPECT_EQ(legendre(0.5, degree), 0);
    EXPECT_EQ(laguerre(0.5, degree), 0);
    EXPECT_EQ(chebyshev(0.5, degree, 1, 0), 0);
  }
  EXPECT_EQ(legendre(0.5, -0.5), 1);
  EXPECT_EQ(legendre(0.5, 2.5), -0.125);
}

}  // namespace
}  // namespace strop::special
