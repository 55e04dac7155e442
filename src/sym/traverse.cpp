#include <fmt/core.h>

#include "base/text.h"
#include "sym/atoms.h"

namespace strop {
namespace {

/// Nothing if the atom stays as it is.
std::optional<Sym> substitute_atom(const Atom& atom, const Substitution& values) {
  if (atom.kind == Atom::Kind::variable) {
    const auto found = std::ranges::find(values, atom.variable, &std::pair<Var, Sym>::first);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  const Sym left = substitute(atom.left, values);
  const Sym right = substitute(atom.right, values);
  if (left == atom.left && right == atom.right) return std::nullopt;
  return apply(atom.kind, left, right);
}

int64_t evaluate_atom(const Atom& atom, const std::function<int64_t(const Var&)>& value_of) {
  if (atom.kind == Atom::Kind::variable) return value_of(atom.variable);
  const int64_t a = evaluate(atom.left, value_of);
  const int64_t b = evaluate(atom.right, value_of);
  switch (atom.kind) {
    case Atom::Kind::divide: return floor_div(a, std::max<int64_t>(b, 1));
    case Atom::Kind::modulo: return floor_mod(a, std::max<int64_t>(b, 1));
    case Atom::Kind::minimum: return std::min(a, b);
    default: return std::max(a, b);
  }
}

std::string show_atom(const Atom& atom, const std::vector<std::string>& names) {
  const auto operand = [&](const Sym& e) {
    return e.is_constant() || e.as_atom() != nullptr ? to_string(e, names) : "(" + to_string(e, names) + ")";
  };
  switch (atom.kind) {
    case Atom::Kind::variable: {
      const bool named = atom.variable.kind == VarKind::size && atom.variable.id < length(names);
      return named ? names[atom.variable.id] : to_string(atom.variable);
    }
    case Atom::Kind::divide: return fmt::format("({} / {})", operand(atom.left), operand(atom.right));
    case Atom::Kind::modulo: return fmt::format("({} % {})", operand(atom.left), operand(atom.right));
    default:
      return fmt::format("{}({}, {})", atom.kind == Atom::Kind::minimum ? "min" : "max",
                         to_string(atom.left, names), to_string(atom.right, names));
  }
}

}  // namespace

Sym substitute(const Sym& e, const Substitution& values) {
  std::vector<Term> terms;
  bool changed = false;
  for (const Term& term : e.terms()) {
    Term kept{term.coefficient, {}};
    Sym replaced = 1;
    for (const AtomRef& factor : term.factors) {
      if (const std::optional<Sym> value = substitute_atom(*factor, values)) {
        replaced = replaced * *value;
        changed = true;
      } else {
        kept.factors.push_back(factor);
      }
    }
    const Sym result = to_sym(kept) * replaced;
    terms.insert(terms.end(), result.terms().begin(), result.terms().end());
    terms.push_back({result.constant(), {}});
  }
  return changed ? recombine({std::move(terms), e.constant()}) : e;
}

void visit_variables(const Sym& e, const std::function<void(const Var&)>& visit) {
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind == Atom::Kind::variable) visit(factor->variable);
      visit_variables(factor->left, visit);
      visit_variables(factor->right, visit);
    }
  }
}

bool any_variable(const Sym& e, const std::function<bool(const Var&)>& holds) {
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind == Atom::Kind::variable && holds(factor->variable)) return true;
      if (any_variable(factor->left, holds) || any_variable(factor->right, holds)) return true;
    }
  }
  return false;
}

bool uses(const Sym& e, const Var& variable) {
  return any_variable(e, [&](const Var& other) { return other == variable; });
}

bool uses_kind(const std::vector<Sym>& expressions, VarKind kind) {
  const auto is_of_kind = [&](const Var& variable) { return variable.kind == kind; };
  return std::ranges::any_of(expressions, [&](const Sym& e) { return any_variable(e, is_of_kind); });
}

std::optional<Sym> stride_of(const Sym& e, const Var& variable) {
  if (!uses(e, variable)) return 0;
  const Sym alone = variable;
  const auto linear = alone.is_constant() ? std::nullopt : linear_in(e, *alone.as_atom());
  if (!linear || uses(linear->coefficient, variable) || uses(linear->rest, variable)) return std::nullopt;
  return linear->coefficient;
}

int64_t evaluate(const Sym& e, const std::function<int64_t(const Var&)>& value_of) {
  auto sum = static_cast<uint64_t>(e.constant());  // unsigned, to wrap as generated code does
  for (const Term& term : e.terms()) {
    auto value = static_cast<uint64_t>(term.coefficient);
    for (const AtomRef& factor : term.factors) value *= evaluate_atom(*factor, value_of);
    sum += value;
  }
  return static_cast<int64_t>(sum);
}

int64_t hint_of(const Sym& e) {
  return evaluate(e, [](const Var& variable) { return variable.hint; });
}

std::string to_string(const Var& variable) {
  return fmt::format("{}{}", variable_letters[static_cast<size_t>(variable.kind)], variable.id);
}

std::string to_string(const Sym& e) { return to_string(e, {}); }

std::string to_string(const Sym& e, const std::vector<std::string>& names) {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    std::string number = std::to_string(coefficient);
    if (coefficient < 0) {
      number.erase(0, 1);
      text += text.empty() ? "-" : " - ";
    } else if (!text.empty()) {
      text += " + ";
    }
    if (factors.empty()) {
      text += number;
    } else {
      text += number == "1" ? factors : number + "*" + factors;
    }
  };
  for (const Term& term : e.terms()) {
    append(term.coefficient, join(term.factors, [&](const AtomRef& f) { return show_atom(*f, names); }, "*"));
  }
  if (e.constant() != 0 || text.empty()) append(e.constant(), "");
  return text;
}

}  // namespace strop
