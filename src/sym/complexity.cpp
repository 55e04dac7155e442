#include "sym/complexity.h"

namespace strop {
namespace {

/// Takes the atoms of `e` off the allowance, and stops once that is negative.
void count_atoms(const Sym& e, int& allowance) {
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (--allowance < 0) return;
      count_atoms(factor->left, allowance);
      count_atoms(factor->right, allowance);
    }
  }
}

/// max(min(value, high), low), where low ≤ high.
struct Clamp {
  Sym value;
  std::optional<int64_t> low{};
  std::optional<int64_t> high{};

  /// Applies a function that never falls.
  Clamp mapped(const std::function<Sym(const Sym&)>& rising) const {
    const auto bound = [&](std::optional<int64_t> old) {
      return old ? std::optional(rising(*old).constant()) : old;
    };
    return {rising(value), bound(low), bound(high)};
  }
};

Clamp as_clamp(const Sym& e);

Clamp as_clamp(const Atom& atom, const Sym& whole) {
  if (atom.kind == Atom::Kind::divide && atom.right.is_constant()) {
    // A quotient that can only be 0 or 1 is a clamp itself, and so its divisor stops growing.
    const bool is_bit = atom.range.min == 0 && atom.range.max == 1 && atom.right.constant() > largest_size;
    if (is_bit) return {atom.left - atom.right + 1, 0, 1};
    return as_clamp(atom.left).mapped([&](const Sym& x) { return x / atom.right; });
  }
  const bool is_extreme = atom.kind == Atom::Kind::minimum || atom.kind == Atom::Kind::maximum;
  if (!is_extreme || (!atom.left.is_constant() && !atom.right.is_constant())) return {whole};
  const int64_t limit = (atom.left.is_constant() ? atom.left : atom.right).constant();
  const Clamp inner = as_clamp(atom.left.is_constant() ? atom.right : atom.left);
  const bool is_cap = atom.kind == Atom::Kind::minimum;
  Clamp outer = inner.mapped([&](const Sym& x) { return is_cap ? min(x, limit) : max(x, limit); });
  outer.value = inner.value;
  std::optional<int64_t>& own = is_cap ? outer.high : outer.low;
  own = own.value_or(limit);
  return outer;
}

Clamp as_clamp(const Sym& e) {
  const Sym part = e - e.constant();
  const Atom* atom = part.as_atom();
  return atom == nullptr ? Clamp{e}
                         : as_clamp(*atom, part).mapped([&](const Sym& x) { return x + e.constant(); });
}

}  // namespace

bool has_more_atoms(const std::vector<Sym>& expressions, int limit) {
  for (const Sym& e : expressions) count_atoms(e, limit);
  return limit < 0;
}

Sym with_one_clamp(const Sym& e) {
  const auto [value, low, high] = as_clamp(e);
  const Sym capped = high ? min(value, *high) : value;
  return low ? max(capped, *low) : capped;
}

}  // namespace strop
