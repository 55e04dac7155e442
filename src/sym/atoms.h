#pragma once

#include "sym/sym.h"

// What the files of `sym` share, and nobody else needs.

namespace strop {

/// The atom as it stands, with no simplification.
Sym make_atom(Atom::Kind kind, const Sym& left, const Sym& right);

/// The simplified result of an atom's operation.
Sym apply(Atom::Kind kind, const Sym& left, const Sym& right);

Interval range_of_atom(const Atom& atom);

/// e = coefficient × atom + rest.
struct Linear {
  Sym coefficient;
  Sym rest;
};

/// Nothing if a term has the atom twice. Other atoms may still hold it inside them.
std::optional<Linear> linear_in(const Sym& e, const Atom& atom);

}  // namespace strop
