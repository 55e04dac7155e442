#pragma once

#include "kernel/group.h"

namespace strop {

/// A group in the few numbers that its schedules depend on. Symbolic sizes stand at their hints.
struct Workload {
  enum class Kind : uint8_t { loops, rows, contraction };
  Kind kind = Kind::loops;
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
  int64_t taps = 1;        ///< the depth without its innermost axis
  int64_t left_bytes = 0;  ///< of the tensors that the left factor reads
  int epilogue_cost = 0;
  Interval row_range{};  ///< over all sizes
  bool fixed_rows = true;
  bool padded = false;
  bool right_is_known = false;
  bool has_contraction = false;                 ///< of a group of rows
  std::optional<std::array<int64_t, 2>> image;  ///< the result's height and width, if Winograd applies
  double operations = 0;                        ///< multiplications and additions, as the model states them

  /// Winograd's count of tiles with this side.
  int64_t tiles(int side) const;
  /// The same work with about `count` rows.
  Workload with_rows(int64_t count) const;
};

Workload workload_of(const Group& group);

}  // namespace strop
