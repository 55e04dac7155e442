#pragma once

#include <span>

#include "kernel/block_product.h"
#include "kernel/group.h"
#include "kernel/schedule.h"

namespace strop {

/// The tensors that follow one of a schedule's two layouts.
struct Side {
  int64_t elements = 0;  ///< 0 if none has channels
  int64_t channels = 0;
  bool is_planar = false;  ///< in the usual layout, the channels are not innermost
};

/// A convolution's result, as a Convolution3x3 has it.
struct Image {
  std::array<int64_t, 2> sides{1, 1};
  int64_t channels = 0;  ///< of the input, with the filter's pieces
  std::array<int64_t, 2> dilations{1, 1};
  bool is_line = false;
};

/// A group in the few numbers that its schedules depend on.
struct Workload {
  enum class Kind : uint8_t { loops, rows, contraction };
  Kind kind = Kind::loops;
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
  int64_t taps = 1;     ///< the depth without its innermost axis
  int64_t line = 0;     ///< the innermost axis of the rows, if that is fixed: the width of an image
  int64_t points = 1;   ///< of the last stage
  int64_t terms = 1;    ///< of each of those
  int64_t a_bytes = 0;  ///< of the tensors that the A operand reads
  int epilogue_cost = 0;
  Interval row_range{};  ///< over all sizes
  bool fixed_rows = true;
  bool padded = false;  ///< the A operand is read under a condition
  bool b_is_constant = false;
  bool packs_once = false;  ///< for many runs: the B operand is constant, or the group is in a loop
  bool may_stream = false;
  bool is_window = false;        ///< a reduction whose neighbouring results read the same elements
  bool has_contraction = false;  ///< of a group of rows
  GpuProducts gpu_products = GpuProducts::plain;  ///< that its first contraction could have
  std::optional<Image> image{};                   ///< if Winograd applies
  bool is_weight_gradient = false;                ///< a convolution's gradient, which sums over the image
  double operations = 0;                          ///< multiplications and additions, as the model states them
  double multiply_adds = 0;                       ///< the steps of its sums of products
  Side read{};
  Side written{};
  Multiplier multiplier{};
  PanelCost panels{};  ///< of the direct algorithm
  std::optional<FixedPoint> fixed_point{};
  int result_size = sizeof(float);  ///< the bytes of one element

  /// Whether it is a grouped convolution.
  bool is_grouped() const { return b_is_constant && batch > 1 && taps > 1; }
  /// The same work with about `count` rows.
  Workload with_rows(int64_t count) const;
};

/// The matrix products that a schedule computes for each of a contraction's batch.
struct Products {
  int64_t count = 1;
  int64_t rows = 1;
  int64_t depth = 1;  ///< in uses of the multiplier
  int64_t columns = 1;
  int64_t results = 1;  ///< that the products at one row and column give together
  Multiplier multiplier{};
  PanelCost panels{};
  int64_t long_blocks = 0;  ///< of int16 in each sum, if floats are rounded to those

  int64_t weights() const { return count * depth * columns; }
  double weight_bytes() const { return static_cast<double>(weights()) * panels.bytes; }
  /// The registers that a step needs beside its sums and factors.
  int temporaries(int vectors, const Target& target) const;
};

Products products_of(const Workload& work, const Schedule& schedule);

/// These two are at the given values of the symbolic sizes, or without any at their hints.
Workload workload_of(const Group& group, std::span<const int64_t> sizes = {});
int64_t value_at(const Sym& e, std::span<const int64_t> sizes);

/// What a group without parts multiplies: "int16", "int8", "bf16", something like "4-bit weights", or empty
/// if nothing is narrow.
std::string precision_of(const Group& group, const Workload& work, const Schedule& schedule);

/// Such as "contract 3136x576x64" or "attention in 5 stages".
std::string kind_of(const Group& group, const Workload& work);

}  // namespace strop
