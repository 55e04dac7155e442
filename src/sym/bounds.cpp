#include "sym/atoms.h"

namespace strop {
namespace {

__extension__ using Wide = __int128;

constexpr int64_t unbounded = int64_t{1} << 62;

/// Proofs about sizes and indices take a few steps; this stops the rare hopeless one.
constexpr int proof_steps = 48;

int64_t saturate(Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, -unbounded, unbounded)); }
bool is_unbounded(int64_t bound) { return bound <= -unbounded || bound >= unbounded; }

Interval times(const Interval& a, const Interval& b) {
  const auto [low, high] =
      std::minmax({Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
  return {saturate(low), saturate(high)};
}

Interval plus(const Interval& a, const Interval& b) {
  return {a.min <= -unbounded || b.min <= -unbounded ? -unbounded : saturate(Wide{a.min} + b.min),
          a.max >= unbounded || b.max >= unbounded ? unbounded : saturate(Wide{a.max} + b.max)};
}

const Atom& deepest_atom(const Sym& e) {
  const Atom* deepest = e.terms().front().factors.front().get();
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->depth >= deepest->depth) deepest = factor.get();
    }
  }
  return *deepest;
}

bool prove(const Sym& e, int& steps);

/// Proves c × atom + rest ≥ 0 at the atom's worst value: its least if `rising` (c ≥ 0), else its greatest.
bool prove_at_bound(const Atom& atom, const Linear& e, bool rising, int& steps) {
  const auto at = [&](const Sym& value) { return prove(e.coefficient * value + e.rest, steps); };
  switch (atom.kind) {
    case Atom::Kind::variable: return at(rising ? Sym(atom.variable.min) : atom.variable.extent - 1);
    case Atom::Kind::modulo: return at(rising ? Sym(0) : atom.right - 1);
    case Atom::Kind::divide: {
      const int64_t bound = rising ? atom.range.min : atom.range.max;
      if (std::abs(bound) <= largest_size && at(bound)) return true;
      // Multiplied through by d, with a - d + 1 ≤ d × (a / d) ≤ a. The sum is then a multiple of d, so it
      // is enough that it exceeds -d.
      const Sym scaled = rising ? atom.left - atom.right + 1 : atom.left;
      return prove(e.coefficient * scaled + e.rest * atom.right + atom.right - 1, steps);
    }
    default: {
      const bool needs_both = rising == (atom.kind == Atom::Kind::minimum);
      return needs_both ? at(atom.left) && at(atom.right) : at(atom.left) || at(atom.right);
    }
  }
}

bool has_small_coefficients(const Sym& e) {
  constexpr int64_t limit = int64_t{1} << 30;  // so that one more step of a proof cannot overflow
  const auto small = [](int64_t value) { return value > -limit && value < limit; };
  return small(e.constant()) && std::ranges::all_of(e.terms(), small, &Term::coefficient);
}

/// Proves e ≥ 0 by replacing its deepest atom with a bound, until intervals suffice. The deepest goes first
/// since its bound may use the others, as that of i < n uses n. Hints that make e negative are a
/// counterexample.
bool prove(const Sym& e, int& steps) {
  const Interval range = range_of(e);
  if (range.min >= 0) return true;
  if (range.max < 0 || --steps < 0 || !has_small_coefficients(e) || hint_of(e) < 0) return false;
  const Atom& atom = deepest_atom(e);
  const std::optional<Linear> linear = linear_in(e, atom);
  if (!linear) return false;
  if (prove(linear->coefficient, steps)) return prove_at_bound(atom, *linear, true, steps);
  return prove(-linear->coefficient, steps) && prove_at_bound(atom, *linear, false, steps);
}

}  // namespace

Interval range_of_atom(const Atom& atom) {
  const Interval a = range_of(atom.left);
  const Interval b = range_of(atom.right);
  switch (atom.kind) {
    case Atom::Kind::variable: {
      const int64_t extent = range_of(atom.variable.extent).max;
      return {atom.variable.min, is_unbounded(extent) ? unbounded : std::max(extent - 1, atom.variable.min)};
    }
    case Atom::Kind::divide: {
      const int64_t least = std::max<int64_t>(b.min, 1);
      const int64_t most = std::max(b.max, least);
      return {a.min <= -unbounded ? a.min : floor_div(a.min, a.min < 0 ? least : most),
              a.max >= unbounded ? a.max : floor_div(a.max, a.max < 0 ? most : least)};
    }
    case Atom::Kind::modulo: return {0, is_unbounded(b.max) ? unbounded : std::max<int64_t>(b.max - 1, 0)};
    case Atom::Kind::minimum: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    default: return {std::max(a.min, b.min), std::max(a.max, b.max)};
  }
}

Interval range_of(const Sym& e) {
  Interval sum{saturate(e.constant()), saturate(e.constant())};
  for (const Term& term : e.terms()) {
    Interval range{term.coefficient, term.coefficient};
    for (const AtomRef& factor : term.factors) range = times(range, factor->range);
    sum = plus(sum, range);
  }
  return sum;
}

bool never_negative(const Sym& e) {
  int steps = proof_steps;
  return prove(e, steps);
}

}  // namespace strop
