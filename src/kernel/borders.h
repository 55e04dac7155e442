#pragma once

#include "kernel/builder.h"

// Concatenation, padding and rolls read otherwise on each side of a few positions. Splitting a loop there
// (index-set splitting) leaves each piece with plain loads, and with none of the other pieces' work.

namespace strop {

/// The stage as several, which cover `axis` between them. It stays whole if that would gain nothing, or take
/// too much code.
std::vector<Stage> split_at_borders(KernelBuilder& builder, const Stage& stage, const Var& axis);

/// A Map in which a short outer axis chooses among values that share most of their work, as a butterfly's
/// results do, with a store for each in place of that axis.
Stage with_unrolled_choice(Stage stage);

/// A Reduce over a flattened axis of a tensor that lies otherwise in memory, with that axis cut into the
/// tensor's own, and those in the order of memory.
Stage with_unflattened_terms(KernelBuilder& builder, Stage stage);

/// A Map or Reduce whose result has a flattened axis of such a tensor, with that axis cut likewise. Its
/// vectors then load runs, or transpose in registers, and do not gather.
Stage with_unflattened_axes(KernelBuilder& builder, Stage stage);

/// A Map that divides its last axis by a small number, as upsampling does, with that axis cut into the
/// quotient and the remainder.
Stage split_into_phases(KernelBuilder& builder, const Stage& stage);

/// Where a Map's vectors would gather the same few elements again and again, as a group norm's statistics,
/// adds a kernel that spreads those along the last axis, and returns the Map that reads that.
Stage with_spread_tables(KernelBuilder& builder, Stage stage);

}  // namespace strop
