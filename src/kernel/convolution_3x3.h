#pragma once

#include "kernel/contraction.h"

namespace strop {

/// A contraction as one that slides 3×3 taps over two of its row axes, one step at a time, which is what
/// Winograd computes. In the weight gradient it is the other way round: the taps and the channel are the
/// rows, and the rest is summed.
///
/// A larger filter is cut into pieces of 3×3, and those join the channels, as a third axis of taps does. A
/// *line*, which slides along one axis only, is folded into rows of three: tap 3a + b is at [a, b].
struct Convolution3x3 {
  Contraction sum;
  bool is_weight_gradient = false;
  bool is_line = false;
  std::array<Var, 2> places{};  ///< of the convolution's result: y and x. A line's y has one value.
  std::array<int64_t, 2> dilations{1, 1};
  std::array<Var, 2> taps{};
  Var channel{};
  std::vector<Var> images{};    ///< the other axes beside the places
  std::array<Var, 2> pixels{};  ///< of the padded input: place + tap × dilation
  Scalar input{};               ///< in terms of the images, pixels and channel
  Scalar filter{};              ///< in terms of the taps, channel and column. It repeats its last tap.
  std::vector<Sym> is_tap{};    ///< one of these is negative where a piece overhangs the filter
};

/// The side of a line's tiles, whose rows must follow each other without a gap.
constexpr int tile_side_of_a_line = 3;

/// Nothing unless Winograd can compute the sum.
std::optional<Convolution3x3> as_convolution_3x3(const Contraction& sum);

}  // namespace strop
