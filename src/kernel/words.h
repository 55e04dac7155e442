#pragma once

#include "kernel/builder.h"

namespace strop {

/// The same sum over words, which is what a multiplier of several steps takes. The last axis of the depth
/// then counts words, and is padded with zeros. If the A operand does not lie in memory as words already,
/// this adds a kernel that packs it.
Contraction in_words(KernelBuilder& builder, Contraction sum);

/// The word of `dtype` that holds `factor` at the `steps` values of `axis` which belong to `word`.
Scalar word_at(const Scalar& factor, DType dtype, const Var& axis, const Var& word, int steps);

}  // namespace strop
