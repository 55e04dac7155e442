#include "base/error.h"
#include "sym/atoms.h"

namespace strop {
namespace {

/// dividend = quotient × divisor + remainder, where the remainder need not be small.
struct Split {
  Sym quotient;
  Sym remainder;
};

/// Whether 0 ≤ e < divisor is sure.
bool is_remainder(const Sym& e, const Sym& divisor) {
  return never_negative(e) && never_negative(divisor - 1 - e);
}

std::optional<Term> divide_term(Term term, const Term& by) {
  if (term.coefficient % by.coefficient != 0) return std::nullopt;
  term.coefficient /= by.coefficient;
  for (const AtomRef& factor : by.factors) {
    const auto found =
        std::ranges::find(term.factors, factor->digest, [](const AtomRef& f) { return f->digest; });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

/// The terms that `by` divides exactly make the quotient, and the others stay behind.
Split split_by_term(const Sym& a, const Term& by) {
  std::vector<Term> quotient;
  std::vector<Term> remainder;
  for (const Term& term : a.terms()) {
    const std::optional<Term> part = divide_term(term, by);
    (part ? quotient : remainder).push_back(part.value_or(term));
  }
  const int64_t whole = by.factors.empty() ? floor_div(a.constant(), by.coefficient) : 0;
  return {{std::move(quotient), whole}, {std::move(remainder), a.constant() - whole * by.coefficient}};
}

/// Takes out the multiples of the divisor that show in the dividend's form.
Split split_multiples(const Sym& a, const Sym& divisor) {
  if (divisor.is_constant()) return split_by_term(a, {divisor.constant(), {}});
  const Term& leading =
      *std::ranges::max_element(divisor.terms(), {}, [](const Term& t) { return t.factors.size(); });
  if (divisor == to_sym(leading)) return split_by_term(a, leading);
  // Long division, kept only if it settles the matter.
  Split split{0, a};
  constexpr int most_rounds = 4;
  for (int round = 0; round < most_rounds; ++round) {
    const Sym part = split_by_term(split.remainder, leading).quotient;
    split = {split.quotient + part, split.remainder - part * divisor};
    if (is_remainder(split.remainder, divisor)) return split;
  }
  return {0, a};
}

int64_t common_factor(const Sym& e) {
  int64_t factor = e.constant();
  for (const Term& term : e.terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

/// The true quotient and remainder.
Split divide(const Sym& a, const Sym& divisor) {
  require(!divisor.is_constant() || divisor.constant() > 0, "a size is divided by {}", divisor.constant());
  const auto [whole, rest] = split_multiples(a, divisor);
  if (is_remainder(rest, divisor)) return {whole, rest};
  if (is_remainder(rest + divisor, divisor)) return {whole - 1, rest + divisor};

  // (16x + y) / 64 is x / 4 when 0 ≤ y < 16.
  for (const Term& term : rest.terms()) {
    const int64_t factor = std::gcd(term.coefficient, common_factor(divisor));
    if (factor == 1) continue;
    const auto [coarse, fine] = split_by_term(rest, {factor, {}});
    if (!is_remainder(fine, factor)) continue;
    const Split inner = divide(coarse, split_by_term(divisor, {factor, {}}).quotient);
    return {whole + inner.quotient, inner.remainder * factor + fine};
  }

  const Sym remainder = make_atom(Atom::Kind::modulo, rest, divisor);
  // (x / 2 + 1) / 3 is (x + 2) / 6.
  const Sym variable_part = rest - rest.constant();
  if (const Atom* inner = variable_part.as_atom(); inner != nullptr && inner->kind == Atom::Kind::divide) {
    return {whole + (inner->left + inner->right * rest.constant()) / (inner->right * divisor), remainder};
  }
  return {whole + make_atom(Atom::Kind::divide, rest, divisor), remainder};
}

Sym extreme(Atom::Kind kind, const Sym& a, const Sym& b) {
  const bool smaller = kind == Atom::Kind::minimum;
  if (never_negative(b - a)) return smaller ? a : b;
  if (never_negative(a - b)) return smaller ? b : a;
  return a.digest() < b.digest() ? make_atom(kind, a, b) : make_atom(kind, b, a);
}

/// How many factors are not plain variables, which is what `recombine` tries to lessen.
int compound_atoms(const Sym& e) {
  int count = 0;
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) count += factor->kind == Atom::Kind::variable ? 0 : 1;
  }
  return count;
}

}  // namespace

Sym operator/(const Sym& a, const Sym& divisor) { return divisor == 1 ? a : divide(a, divisor).quotient; }
Sym operator%(const Sym& a, const Sym& divisor) { return divisor == 1 ? 0 : divide(a, divisor).remainder; }
Sym ceil_div(const Sym& a, const Sym& divisor) { return (a + divisor - 1) / divisor; }
Sym min(const Sym& a, const Sym& b) { return extreme(Atom::Kind::minimum, a, b); }
Sym max(const Sym& a, const Sym& b) { return extreme(Atom::Kind::maximum, a, b); }

Sym apply(Atom::Kind kind, const Sym& left, const Sym& right) {
  if (kind == Atom::Kind::divide) return left / right;
  if (kind == Atom::Kind::modulo) return left % right;
  return extreme(kind, left, right);
}

Sym recombine(const Sym& e) {
  if (compound_atoms(e) < 2) return e;
  for (const Term& term : e.terms()) {
    for (const AtomRef& atom : term.factors) {
      const auto linear = atom->kind == Atom::Kind::modulo ? linear_in(e, *atom) : std::nullopt;
      if (!linear) continue;
      const Sym expanded =
          linear->rest + linear->coefficient * (atom->left - atom->left / atom->right * atom->right);
      if (compound_atoms(expanded) < compound_atoms(e)) return recombine(expanded);
    }
  }
  return e;
}

Sym flatten(const std::vector<Sym>& indices, const Shape& shape) {
  Sym position = 0;
  for (size_t i = 0; i < shape.size(); ++i) position = position * shape[i] + indices[i];
  return recombine(position);
}

std::vector<Sym> unflatten(const Sym& position, const Shape& shape) {
  std::vector<Sym> indices(shape.size());
  if (contains(shape, 0)) return indices;
  const auto outermost =
      std::ranges::find_if(shape, [](const Sym& size) { return size != 1; }) - shape.begin();
  Sym stride = 1;
  for (int i = length(shape) - 1; i >= outermost; --i) {
    indices[i] = i == outermost ? position / stride : position / stride % shape[i];
    stride = stride * shape[i];
  }
  return indices;
}

}  // namespace strop
