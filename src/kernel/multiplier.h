#pragma once

#include <optional>
#include <string_view>

#include "base/target.h"
#include "ir/scalar.h"

namespace strop {

/// The instruction of a Contract's innermost loop. Each lane of 32 bits takes `steps` steps of the sum at
/// once. Where that is more than one, the factors are *words*: their values lie side by side, the first
/// lowest.
///
/// The factors' types choose it, and `narrow_products` gives them types that suit the target. A target that
/// lacks the instruction gets the same result from others: on Arm, vpmaddwd is smull and addp. With VNNI,
/// vpmaddwd and vpmaddubsw are one instruction with their additions. Without it, vpdpbusd is vpmaddubsw on
/// weights that are split where they could saturate.
struct Multiplier {
  enum class Kind : uint8_t { fma, vdpbf16ps, vpdpbusd, vpmaddwd, sdot, vpmaddubsw };

  Kind kind = Kind::fma;
  DType a = DType::float32;
  DType b = DType::float32;  ///< as it is packed
  DType sum = DType::float32;
  int steps = 1;

  std::string_view name() const;
  /// Whether it multiplies float64, or integers of more than 16 bits. Only plain tiles take those.
  bool is_wide() const { return kind == Kind::fma && sum != DType::float32; }
  /// For one vector of sums.
  int registers() const { return size_of(sum) / size_of(DType::float32); }
  /// Its multiply-adds, for one in float32.
  double rate_on(const Target& target) const;
};

/// The best one that holds both factors. Nothing for booleans.
std::optional<Multiplier> multiplier_for(const Scalar& left, const Scalar& right);

/// The one for transformed factors, which need more bits.
Multiplier multiplier_after_transform(const Multiplier& plain);

/// `values`, each of which `dtype` can hold, side by side in one integer.
Scalar word_of(const std::vector<Scalar>& values, DType dtype);

}  // namespace strop
