#include "import/control/trip_count.h"

#include <cmath>

#include "ops/constant_folding.h"

namespace strop::control {
namespace {

/// Conditions are far simpler than this.
constexpr int most_operations = 256;

/// The whole numbers that a type holds without a gap, as far as counters go.
Interval exact_range(DType dtype) {
  constexpr int64_t any = int64_t{1} << 48;
  switch (dtype) {
    case DType::int64:
    case DType::float64: return {-any, any};
    case DType::int32: return {INT32_MIN, INT32_MAX};
    case DType::float32: return {-(1 << 24), 1 << 24};
    default: return {0, 1};
  }
}

class Solver {
 public:
  Solver(FlowBuilder& flow, const Var& counter, const std::function<bool(int)>& varies)
      : flow_(flow), counter_(counter), varies_(varies) {}

  /// The first step at which the condition is false.
  std::optional<Sym> first_failure(const Scalar& given) {
    const Scalar x = defined(given);
    if (x->op == Op::literal) return is_zero(x) ? 0 : largest_size;
    if (x->op == Op::bit_and || x->op == Op::min) {
      const auto a = first_failure(x->operands[0]);
      const auto b = a ? first_failure(x->operands[1]) : std::nullopt;
      return a && b ? std::optional(min(*a, *b)) : std::nullopt;
    }
    if (x->op != Op::less && x->op != Op::less_equal) return std::nullopt;
    const auto a = whole(x->operands[0]);
    const auto b = a ? whole(x->operands[1]) : std::nullopt;
    if (!a || !b) return std::nullopt;
    const Sym margin = *b - *a - (x->op == Op::less ? 1 : 0);
    const std::optional<Sym> slope = stride_of(margin, counter_);
    if (!slope || !slope->is_constant() || slope->constant() > 0) return std::nullopt;
    const Sym first = substitute(margin, {{counter_, 0}});
    return *slope == 0 ? min(max(first + 1, 0), 1) * largest_size : max(first / -*slope + 1, 0);
  }

  std::vector<Sym> margins;

 private:
  /// With a load of a map replaced by the map's body, until it is no such load.
  Scalar defined(Scalar x) {
    for (x = ops::resolved(flow_.graph, x); is_plain_load(x) && ++operations_ < most_operations;) {
      const Node& node = flow_.graph.nodes[x->tensor];
      if (!node.is_map()) break;
      x = ops::resolved(flow_.graph, substitute(node.body, pair_up(axes_of(node), x->indices)));
    }
    return x;
  }

  std::optional<Sym> whole(const Scalar& given) {
    if (++operations_ >= most_operations) return std::nullopt;
    const Scalar x = defined(given);
    std::optional<Sym> value = computed(x);
    if (!value) return read(x);
    const auto [least, most] = exact_range(x->dtype);
    const Interval range = range_of(*value);
    if (range.min < least) margins.push_back(*value - least);
    if (range.max > most) margins.push_back(most - *value);
    return value;
  }

  std::optional<Sym> computed(const Scalar& x) {
    if (x->op == Op::index) return x->indices[0];
    if (x->op == Op::cast) return x->dtype == DType::boolean ? std::nullopt : whole(x->operands[0]);
    if (x->op == Op::literal) {
      const double value = is_float(x->dtype) ? x->value.real : static_cast<double>(x->value.integer);
      const bool is_usable = std::abs(value) <= largest_size && value == std::floor(value);
      return is_usable ? std::optional<Sym>(static_cast<int64_t>(value)) : std::nullopt;
    }
    if (x->op != Op::add && x->op != Op::sub) return std::nullopt;
    const auto a = whole(x->operands[0]);
    const auto b = a ? whole(x->operands[1]) : std::nullopt;
    if (!a || !b) return std::nullopt;
    return x->op == Op::add ? *a + *b : *a - *b;
  }

  /// An integer that is the same in all steps. Beyond any count of steps it is cut off, which the margins
  /// rule out.
  std::optional<Sym> read(const Scalar& x) {
    const bool is_fixed = is_plain_load(x) && !varies_(x->tensor) && !uses(x, counter_);
    if (!is_fixed || !is_integer(x->dtype) || !flow_.can_assume()) return std::nullopt;
    const Scalar wide = cast(x, DType::int64);
    Sym value = flow_.read_integer(ops::full(
        flow_.graph, {},
        apply(Op::max, {apply(Op::min, {wide, index_value(largest_size)}), index_value(-largest_size)})));
    margins.insert(margins.end(), {largest_size - 1 - value, largest_size - 1 + value});
    return value;
  }

  FlowBuilder& flow_;
  const Var& counter_;
  const std::function<bool(int)>& varies_;
  int operations_ = 0;
};

}  // namespace

std::optional<TripCount> trip_count(FlowBuilder& flow, const Sym& most, Value starts, Value goes_on,
                                    const Var& counter, const std::function<bool(int)>& varies) {
  Solver solver(flow, counter, varies);
  const std::optional<Sym> last = solver.first_failure(goes_on({}));
  if (!last) return std::nullopt;
  const Sym steps = min(most, *last + 1);
  if (never_negative(steps - largest_size)) return std::nullopt;
  const std::optional<Sym> stays_out = solver.first_failure(starts({}));
  return TripCount{steps * (stays_out ? min(*stays_out, 1) : flow.read_size(starts, 1)),
                   std::move(solver.margins)};
}

}  // namespace strop::control
