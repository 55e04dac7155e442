#pragma once

#include "ops/value.h"

namespace strop::ops {

enum class KeepDims : uint8_t { no, yes };

/// Combines by add, mul, min or max along `axes`. A narrow type is summed or multiplied in its widened one.
Value reduce(Op combine, Value x, const std::vector<int64_t>& axes, KeepDims keep);
Value mean(Value x, const std::vector<int64_t>& axes, KeepDims keep);

/// The sum of squared deviations, over the count less `correction`.
struct Moments {
  Value mean;
  Value variance;
};
/// Both keep the reduced axes, with size 1. The variance divides by the count less `correction`.
Moments moments(Value x, const std::vector<int64_t>& axes, double correction);
Value variance(Value x, const std::vector<int64_t>& axes, double correction, KeepDims keep);

/// (Σ |x|^p)^(1/p) along the last axis, with the usual meanings for 0 and infinity.
Value vector_norm(Value x, double p);

/// Its derivative with respect to each element of x, to which `norms` broadcasts. It is 0 at a kink.
Value vector_norm_derivative(Value x, Value norms, double p);

/// How many elements lie in each of `bins` equal parts of [low, high], as int64. Others and NaN are ignored.
/// If `low` is `high`, the range is that of the elements, and the call fails unless it is finite.
Value histogram(Value x, const Sym& bins, double low, double high);

/// What softmax gives for a row that is all -inf: NaN as the formula does, or zeros as attention does.
enum class MaskedRow : uint8_t { nan, zeros };

Value softmax(Value x, int64_t axis, MaskedRow masked);
Value log_softmax(Value x, int64_t axis);

/// Normalises over the axes from `first_axis` on.
Value layer_norm(Value x, int64_t first_axis, std::optional<Value> gain, std::optional<Value> bias,
                 double eps);

/// The same without subtracting the mean.
Value rms_norm(Value x, int64_t first_axis, Value gain, double eps);

/// `first_axis` and all later ones.
std::vector<int64_t> axes_from(Value x, int64_t first_axis);

/// Normalises each group of channels, over all later axes too.
Value group_norm(Value x, const Sym& groups, double eps);

/// The largest term is kept out of the sum, so that terms far below it are not rounded away.
Value log_sum_exp(Value x, const std::vector<int64_t>& axes, KeepDims keep);

/// With running statistics, for each channel on axis 1.
Value batch_norm(Value x, std::optional<Value> gain, std::optional<Value> bias, Value mean, Value variance,
                 double eps);

/// A vector over channels, shaped to broadcast along axis 1 of `rank` axes.
Value per_channel(Value vector, int rank);

}  // namespace strop::ops
