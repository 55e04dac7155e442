#pragma once

#include "ops/value.h"

namespace strop::ops {

struct Complex {
  Value real;
  std::optional<Value> imaginary{};  ///< zero if it is absent
};

/// The first `count` terms of the discrete Fourier transform along the last axis, with exp(sign × 2πi jk/n)
/// and no scaling. A long one whose length has factors is done in stages, after Cooley and Tukey.
Complex fourier_transform(const Complex& x, const Sym& count, int sign);

}  // namespace strop::ops
