#pragma once

#include <deque>

#include "driver/compile.h"

// How far a model's outputs lie from those in float32.

namespace strop {

struct OutputBytes {
  DType dtype = DType::float32;
  std::string bytes;
};
using Outputs = std::deque<OutputBytes>;

Outputs outputs_of(Program& program, std::span<const TensorView> inputs, Team team,
                   Timeline* timeline = nullptr);

/// Up to `wanted` of the numbers below `count`, evenly spaced.
std::vector<size_t> spread_among(size_t count, size_t wanted);

/// Over any number of calls.
class OutputError {
 public:
  /// Further outputs of `expected` do not count.
  void add(const Outputs& got, const Outputs& expected);

  /// That of the worst output: relative and in the L2 norm, or for integers the share that differs. It is
  /// infinite if a size differs, or an element is no longer finite. One that is not finite in float32 does
  /// not count.
  double worst() const;

  /// The least share that it can tell from none, in the smallest output of integers. Without one, it is 0.
  double resolution() const;

 private:
  struct Sums {
    bool is_float = false;
    double error = 0;
    double size = 0;
  };
  std::vector<Sums> outputs_;
};

}  // namespace strop
