#include "sym/formula_of.h"

#include <array>

#include "base/error.h"

namespace strop {
namespace {

using Code = Formula::Code;

void append(Formula& formula, const Sym& e);

void append_atom(Formula& formula, const Atom& atom) {
  if (atom.kind == Atom::Kind::variable) {
    require(atom.variable.kind == VarKind::size, "{} is not known before a kernel runs",
            to_string(atom.variable));
    formula.items.push_back({Code::size, atom.variable.id});
    return;
  }
  constexpr std::array by_kind{Code::size, Code::divide, Code::modulo, Code::minimum, Code::maximum};
  append(formula, atom.left);
  append(formula, atom.right);
  formula.items.push_back({by_kind.at(static_cast<size_t>(atom.kind))});
}

void append(Formula& formula, const Sym& e) {
  if (const Atom* atom = e.as_atom()) {
    append_atom(formula, *atom);
    return;
  }
  formula.items.push_back({Code::constant, e.constant()});
  for (const Term& term : e.terms()) {
    formula.items.push_back({Code::constant, term.coefficient});
    for (const AtomRef& factor : term.factors) {
      append_atom(formula, *factor);
      formula.items.push_back({Code::multiply});
    }
    formula.items.push_back({Code::add});
  }
}

}  // namespace

Formula formula_of(const Sym& e) {
  Formula formula;
  append(formula, e);
  return formula;
}

}  // namespace strop
