#pragma once

#include <cstddef>

#include "worker/job.h"

namespace strop::worker {

/// Fills an operand. Floats get values that depend on `seed` and on their row-major position. Integers of up
/// to 16 bits get small multiples of `integer` that do so too. Other types all get `integer`.
void fill_synthetic(std::byte* data, const Operand& operand, uint64_t seed, int integer);

/// The bytes of its elements, in an order that is the same for every layout.
std::string in_row_major_order(const std::byte* data, const Operand& operand);

/// Whether two results differ by no more than the tolerance, or than the rounding of a half type explains.
/// Among integers of up to 16 bits, that is one in a thousand being off by one.
bool agree(std::string_view got, std::string_view expected, DType dtype, double tolerance = float_tolerance);

}  // namespace strop::worker
