#include "base/error.h"
#include "sym/atoms.h"

namespace strop {
namespace {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "a size overflows 64 bits");
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), "a size overflows 64 bits");
  return result;
}

std::strong_ordering compare_atoms(const AtomRef& a, const AtomRef& b) {
  return std::tie(a->kind, a->variable.kind, a->variable.id, a->digest) <=>
         std::tie(b->kind, b->variable.kind, b->variable.id, b->digest);
}

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(), b.factors.begin(),
                                                b.factors.end(), compare_atoms);
}

int depth_of(const Sym& e) {
  int depth = 0;
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) depth = std::max(depth, factor->depth);
  }
  return depth;
}

/// The atom as an expression, with its range and depth filled in.
Sym finish(Atom atom) {
  atom.range = range_of_atom(atom);
  atom.depth = 1 + std::max({depth_of(atom.left), depth_of(atom.right), depth_of(atom.variable.extent)});
  return {{Term{1, {std::make_shared<const Atom>(std::move(atom))}}}, 0};
}

std::vector<Term> terms_with_constant(const Sym& e) {
  std::vector<Term> terms = e.terms();
  if (e.constant() != 0) terms.push_back({e.constant(), {}});
  return terms;
}

}  // namespace

Sym::Sym(const Var& variable) : constant_(variable.min) {
  if (variable.extent.is_constant() && variable.extent.constant() <= variable.min + 1) return;
  Atom atom;
  atom.variable = variable;
  atom.digest = digest_of({static_cast<int64_t>(variable.kind), variable.id, variable.min})
                    .then(variable.extent.digest());
  *this = finish(std::move(atom));
}

Sym::Sym(std::vector<Term> terms, int64_t constant) : constant_(constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> collected;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!collected.empty() && compare_factors(collected.back(), term) == 0) {
      collected.back().coefficient = checked_add(collected.back().coefficient, term.coefficient);
    } else {
      collected.push_back(std::move(term));
    }
  }
  std::erase_if(collected, [](const Term& term) { return term.coefficient == 0; });
  if (collected.empty()) return;
  for (const Term& term : collected) {
    terms_digest_ = terms_digest_.then(term.coefficient);
    for (const AtomRef& factor : term.factors) terms_digest_ = terms_digest_.then(factor->digest);
  }
  terms_ = std::make_shared<const std::vector<Term>>(std::move(collected));
}

const std::vector<Term>& Sym::terms() const {
  static const std::vector<Term> none;
  return terms_ ? *terms_ : none;
}

const Atom* Sym::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Var size_var(int id, int64_t min, int64_t max, int64_t hint) {
  return {VarKind::size, id, max + 1, min, std::clamp(hint, min, max)};
}

Sym make_atom(Atom::Kind kind, const Sym& left, const Sym& right) {
  Atom atom;
  atom.kind = kind;
  atom.left = left;
  atom.right = right;
  atom.digest = left.digest().then(right.digest()).then(static_cast<int64_t>(kind));
  return finish(std::move(atom));
}

Sym to_sym(const Term& term) { return {{term}, 0}; }

Sym operator+(const Sym& a, const Sym& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {std::move(terms), checked_add(a.constant(), b.constant())};
}

Sym operator-(const Sym& a) { return a * -1; }
Sym operator-(const Sym& a, const Sym& b) { return a + -b; }

Sym operator*(const Sym& a, const Sym& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant(), b.constant());
  std::vector<Term> terms;
  const std::vector<Term> right = terms_with_constant(b);
  for (const Term& x : terms_with_constant(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomRef& p, const AtomRef& q) { return compare_atoms(p, q) < 0; });
    }
  }
  return {std::move(terms), 0};
}

Sym product(const Shape& factors) {
  Sym result = 1;
  for (const Sym& factor : factors) result = result * factor;
  return result;
}

std::optional<Linear> linear_in(const Sym& e, const Atom& atom) {
  std::vector<Term> with;
  std::vector<Term> without;
  for (Term term : e.terms()) {
    const size_t power =
        std::erase_if(term.factors, [&](const AtomRef& f) { return f->digest == atom.digest; });
    if (power > 1) return std::nullopt;
    (power == 1 ? with : without).push_back(std::move(term));
  }
  return Linear{{std::move(with), 0}, {std::move(without), e.constant()}};
}

}  // namespace strop
