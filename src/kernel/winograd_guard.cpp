#include "kernel/winograd_guard.h"

#include "kernel/tiles.h"

namespace strop {
namespace {

/// Of 16 normal results the largest is about 27 times the least. At this ratio the least still has an error
/// of some 1e-4 of itself.
constexpr double widest_spread = 512;

/// A filter with zero weights can see only zeros where the others do not, so it is tested alone. A result
/// this far below its tile's largest may be nothing but rounding. By chance, about one tile in 150 has one.
constexpr double rounding_share = 4e-6;

/// A weight counts as exact if it is a multiple of 1/256, or if these bits of its mantissa are clear.
constexpr double exact_denominator = 256;
constexpr int64_t low_mantissa_bits = (1 << 19) - 1;
/// Smaller weights are those of a dead filter.
constexpr double least_live_weight = 1e-30;

/// The greatest of a filter's 3×3 kernels counts for the filter.
enum class Grade : uint8_t { zero, exact, general };

Scalar as_literal(Grade grade) { return whole_number(static_cast<int64_t>(grade)); }
Scalar choose(const Scalar& condition, const Scalar& a, const Scalar& b) {
  return apply(Op::select, {condition, a, b});
}

/// Integers that are ordered as the magnitudes are, with NaN above infinity.
Scalar magnitude_bits(const Scalar& x) { return apply(Op::bits, {apply(Op::abs, {x})}); }

/// A kernel is general if two of its weights are not exact, and differ by more than a sign and a power of
/// two.
Scalar grade_of(const std::vector<Scalar>& weights) {
  const Scalar zero = whole_number(0);
  Scalar largest = zero;
  Scalar least_key = whole_number(low_mantissa_bits);
  Scalar greatest_key = zero;
  for (const Scalar& weight : weights) {
    const Scalar scaled = weight * real_number(exact_denominator);
    const Scalar key = choose(apply(Op::equal, {scaled, apply(Op::round, {scaled})}), zero,
                              apply(Op::bit_and, {magnitude_bits(weight), whole_number(low_mantissa_bits)}));
    least_key = apply(Op::min, {least_key, choose(apply(Op::equal, {key, zero}), least_key, key)});
    greatest_key = apply(Op::max, {greatest_key, key});
    largest = apply(Op::max, {largest, magnitude_bits(weight)});
  }
  const Scalar is_dead = apply(Op::less, {largest, magnitude_bits(real_number(least_live_weight))});
  return choose(apply(Op::less, {least_key, greatest_key}), as_literal(Grade::general),
                choose(is_dead, as_literal(Grade::zero), as_literal(Grade::exact)));
}

class GuardBuilder {
 public:
  GuardBuilder(KernelBuilder& builder, const Bilinear& algorithm, const TilesOfPanel& panel, Kernel& kernel)
      : builder_(builder),
        algorithm_(algorithm),
        sum_(algorithm.sum),
        panel_(panel),
        kernel_(kernel),
        lane_(builder.local(builder.panel_width())),
        column_(panel.first_column + lane_) {}

  void add(const std::vector<Scalar>& products, const std::vector<Scalar>& sums) {
    const Filters filters = algorithm_.is_weight_gradient ? Filters() : add_grading();
    const Scalar slack = add_slack(products, sums, filters.least_share);
    const Scalar is_exact = filters.is_exact ? skip_exact_panels(filters.is_exact) : Scalar();
    const auto fails = [&](const Scalar& least) {
      const Scalar is_short = negation(apply(Op::less_equal, {real_number(0), least}));
      return is_exact ? apply(Op::bit_or, {is_short, is_exact}) : is_short;
    };
    Scalar right = padded_b(sum_, column_);
    if (sum_.b_is_constant) {
      right = substitute(builder_.add_panels(sum_), {{sum_.column, column_}});
    } else if (!algorithm_.is_weight_gradient) {  // whose panel would be as long as the batch
      right = add_packing(right, fails(add_reduction(Op::min, panel_.tiles.inner, slack)));
    }
    add_direct_sums(right, fails(slack));
  }

 private:
  /// What their weights say of the panel's filters.
  struct Filters {
    Scalar is_exact;     // 1 or 0
    Scalar least_share;  // `rounding_share`, or 0
  };

  /// Adds a stage with one result, and returns the load of that.
  Scalar add_reduction(Op combine, const Var& axis, const Scalar& term) {
    const int buffer = builder_.add_buffer(Storage::scratch, 1, term->dtype);
    kernel_.stages.push_back({.reduced = {axis},
                              .combine = combine,
                              .term = term,
                              .stores = {{buffer, {0}, accumulator(term->dtype)}}});
    return load(buffer, term->dtype, {0});
  }

  /// The largest term of the inverse transform. In a weight gradient, a huge pixel that meets only zeros
  /// leaves no huge result, but such terms, which cancel.
  Scalar largest_term(const std::vector<Scalar>& products) const {
    Scalar largest = whole_number(0);
    for (size_t i = 0; i < products.size(); ++i) {
      std::vector<Scalar> unit(products.size(), real_number(0));
      unit[i] = real_number(1);
      std::vector<Scalar> unused;
      double coefficient = 0;
      for (const Scalar& sum : algorithm_.results(unit, unused))
        coefficient = std::max(coefficient, std::abs(sum->value.real));
      largest = apply(Op::max, {largest, magnitude_bits(products[i] * real_number(coefficient))});
    }
    return largest;
  }

  /// Σ_column (min |sum| - max |sum| / widest_spread), by tile.
  Scalar add_slack(const std::vector<Scalar>& products, const std::vector<Scalar>& sums,
                   const Scalar& least_share) {
    const Blocks& tiles = panel_.tiles;
    const Scalar beyond = magnitude_bits(real_number(std::numeric_limits<float>::max()));
    Scalar least;
    Scalar greatest = algorithm_.is_weight_gradient ? largest_term(products) : Scalar();
    for (int i = 0; i < length(sums); ++i) {
      Scalar own = magnitude_bits(sums[i]);
      greatest = greatest ? apply(Op::max, {greatest, own}) : own;
      for (const Sym& margin : in_range(algorithm_.locate(tiles.position, i)))
        own = choose(apply(Op::less, {index_value(margin), index_value(0)}), beyond, own);
      least = least ? apply(Op::min, {least, own}) : own;
    }
    const int by_column = builder_.add_buffer(Storage::scratch, tiles.size * lane_.extent);
    const int by_tile = builder_.add_buffer(Storage::scratch, tiles.size);
    const Sym offset = Sym(tiles.inner) * lane_.extent + panel_.column;
    const Scalar high = apply(Op::bits, {greatest});
    const Scalar low = apply(Op::bits, {least});
    Scalar slack = apply(Op::fma, {high, real_number(-1 / widest_spread), low});
    if (least_share)
      slack = choose(apply(Op::less, {low, high * least_share}), real_number(-HUGE_VAL), slack);
    kernel_.stages.back().stores.push_back({by_column, {offset}, slack});
    kernel_.stages.push_back({.axes = {tiles.inner},
                              .reduced = {panel_.column},
                              .term = load(by_column, DType::float32, {offset}),
                              .stores = {{by_tile, {tiles.inner}, accumulator(DType::float32)}}});
    return load(by_tile, DType::float32, {tiles.inner});
  }

  /// Adds the kernel that reads the filters.
  Filters add_grading() {
    const std::vector<Scalar>& weights = algorithm_.taps;
    Scalar has_zero = literal(DType::boolean, 0.0);
    for (const Scalar& weight : weights)
      has_zero = apply(Op::bit_or, {has_zero, apply(Op::equal, {weight, real_number(0)})});
    const Storage storage = sum_.b_is_constant ? Storage::packed : Storage::shared;
    std::vector<Var> filters = sum_.batch;
    filters.push_back(sum_.column);
    const Sym place = flatten(as_indices(filters), extents_of(filters));
    const int exact = builder_.add_buffer(storage, product(extents_of(filters)), DType::int32);
    const int shares = builder_.add_buffer(storage, product(extents_of(filters)));
    const Scalar total = accumulator(DType::int32);
    builder_.add_loops(
        {.axes = filters,
         .reduced = {algorithm_.depth},
         .combine = Op::max,
         .term = grade_of(weights),
         .stores = {{exact, {place}, cast(apply(Op::equal, {total, as_literal(Grade::exact)}), DType::int32)},
                    {shares, {place}, cast(total, DType::float32) * real_number(rounding_share)}},
         .siblings = {cast(has_zero, DType::int32)}},
        default_grain, sum_.b_is_constant);
    const Sym own = substitute(place, {{sum_.column, panel_.first_column + panel_.column}});
    return {load(exact, DType::int32, {own}), load(shares, DType::float32, {own})};
  }

  /// Puts the panel's stages under the condition that it has no exact filter, and returns whether it has.
  Scalar skip_exact_panels(const Scalar& is_exact) {
    const Scalar is_general =
        apply(Op::equal, {add_reduction(Op::max, panel_.column, is_exact), whole_number(0)});
    const auto own = kernel_.stages.begin();
    std::for_each(own, kernel_.stages.end() - 1, [&](Stage& stage) { stage.guard = {is_general}; });
    std::rotate(own, kernel_.stages.end() - 1, kernel_.stages.end());
    return negation(is_general);
  }

  /// Weights that are new on each call are packed only by a work item that needs them.
  Scalar add_packing(const Scalar& right, const Scalar& is_needed) {
    std::vector<Var> axes = sum_.depth;
    axes.push_back(lane_);
    const Sym offset = flatten(as_indices(axes), extents_of(axes));
    const int buffer = builder_.add_buffer(Storage::scratch, product(extents_of(axes)));
    kernel_.stages.push_back({.axes = axes,
                              .stores = {{buffer, {offset}, right}},
                              .guard = {.condition = is_needed, .is_rare = true}});
    return load(buffer, DType::float32, {offset});
  }

  /// Where a tile overhangs, it repeats the sums of its last place, and stores none.
  void add_direct_sums(const Scalar& right, const Scalar& is_needed) {
    const int side = algorithm_.side;
    const int vectors = builder_.blocking().tile_vectors;
    const Var result = builder_.local(int64_t{side} * side);
    Substitution values = algorithm_.locate(panel_.tiles.position, result);
    std::vector<Sym> is_result = in_range(values);
    is_result.push_back(sum_.column.extent - 1 - column_);
    for (auto& [axis, place] : std::span(values).last(2)) place = min(place, axis.extent - 1);
    values.emplace_back(sum_.column, column_);
    const int rows = std::clamp(most_tile_rows(vectors, builder_.target), 1, side == 2 ? 4 : side);
    kernel_.stages.push_back(
        {.axes = {result, lane_},
         .reduced = sum_.depth,
         .term = substitute(sum_.a, values) * right,
         .stores = {store_at(algorithm_.epilogue, values, accumulator(DType::float32), is_result)},
         .tiling = Tiling{.rows = rows, .vectors = vectors, .depth_block = longest_unblocked_sum},
         .guard = {is_needed, panel_.tiles.inner, true}});
  }

  KernelBuilder& builder_;
  const Bilinear& algorithm_;
  const Contraction& sum_;
  const TilesOfPanel& panel_;
  Kernel& kernel_;
  Var lane_;    // over the whole width of a panel, which the last one may not fill
  Sym column_;  // of that lane
};

}  // namespace

void guard_winograd(KernelBuilder& builder, const Bilinear& algorithm, const TilesOfPanel& panel,
                    const std::vector<Scalar>& products, const std::vector<Scalar>& sums, Kernel& kernel) {
  GuardBuilder(builder, algorithm, panel, kernel).add(products, sums);
}

}  // namespace strop
