#pragma once

#include "kernel/kernel.h"

// A term that is read under conditions, as padding is, adds nothing to its reduction where one of them fails.
// So a condition that is affine in a reduced axis narrows the range of that axis.

namespace strop {

/// Whether a product with padding counts as zero. It is NaN where the other factor is not finite, so that is
/// only for convolutions, whose padding the frameworks skip too.
enum class PaddedProducts : uint8_t { stay, vanish };

/// The conditions without which `term` is the identity of `combine`.
std::vector<Sym> conditions_of(const Scalar& term, Op combine,
                               PaddedProducts products = PaddedProducts::vanish);

/// The term where these conditions are known to hold.
Scalar assuming(const Scalar& term, const std::vector<Sym>& conditions);

/// The values of an axis from `first` to below `end`.
struct Range {
  Sym first;
  Sym end;
};

/// The part of `range` in which condition ≥ 0. Nothing unless the condition is affine in `axis`, and moves
/// with it.
std::optional<Range> narrowed(const Range& range, const Var& axis, const Sym& condition);

}  // namespace strop
