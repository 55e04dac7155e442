#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/numbers.h"

namespace strop {

struct Atom;
struct Var;
using AtomRef = std::shared_ptr<const Atom>;

/// coefficient × factors, which are sorted.
struct Term {
  int64_t coefficient = 1;
  std::vector<AtomRef> factors;
};

/// An integer expression, for sizes and indices alike: a polynomial in canonical form whose atoms are
/// variables, quotients, remainders, minima and maxima. It is simplified as it is built, using the ranges of
/// its variables. Equality is of form: unequal expressions may still have equal values.
class Sym {
 public:
  Sym(int64_t value = 0) : constant_(value) {}
  Sym(const Var& variable);
  /// Sorts the terms and collects like ones.
  Sym(std::vector<Term> terms, int64_t constant);

  bool is_constant() const { return terms_ == nullptr; }
  int64_t constant() const { return constant_; }  ///< the constant term
  const std::vector<Term>& terms() const;
  const Atom* as_atom() const;  ///< null unless the whole expression is one atom
  Digest digest() const { return terms_digest_.then(constant_); }

  friend bool operator==(const Sym& a, const Sym& b) {
    return a.constant_ == b.constant_ && a.terms_digest_ == b.terms_digest_;
  }

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
  Digest terms_digest_;
};

using Shape = std::vector<Sym>;

enum class VarKind : uint8_t {
  size,       ///< s: a dimension that is known only at run time
  work_item,  ///< p: a kernel's parallel axis
  axis,       ///< i: an axis of a node's result
  reduce,     ///< r: an axis that a node reduces
  local,      ///< t: an axis that scheduling made
  counter,    ///< c: a loop of the generated code
  lookup,     ///< d: an index that is read from a tensor
  lane,       ///< l: the position in a vector
};

/// A variable in [min, extent). Its kind and number identify it. One that can only be 0 never appears in
/// an expression.
struct Var {
  VarKind kind = VarKind::axis;
  int id = 0;
  Sym extent = 1;
  int64_t min = 0;
  int64_t hint = 0;  ///< a typical value, which steers speed and never results

  friend bool operator==(const Var& a, const Var& b) { return a.kind == b.kind && a.id == b.id; }
};

/// The usual upper bound of a symbolic size.
constexpr int64_t largest_size = (int64_t{1} << 31) - 1;
/// The bound of one whose example is larger than that. Fewer proofs succeed with it.
constexpr int64_t largest_wide_size = (int64_t{1} << 40) - 1;

/// A symbolic size from `min` to `max`, both included.
Var size_var(int id, int64_t min, int64_t max, int64_t hint);

/// Inclusive bounds, which saturate at ±2^62.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;
};

/// A factor that a polynomial cannot take apart: a variable, or an operation on `left` and `b`.
struct Atom {
  enum class Kind : uint8_t { variable, divide, modulo, minimum, maximum };
  Kind kind = Kind::variable;
  Var variable;
  Sym left;
  Sym right;
  Digest digest;
  Interval range;
  int depth = 0;  ///< greater than that of every atom in its operands or its extent
};

Sym operator+(const Sym& a, const Sym& b);
Sym operator-(const Sym& a, const Sym& b);
Sym operator-(const Sym& a);
Sym operator*(const Sym& a, const Sym& b);
/// Division rounds down, and a divisor is positive.
Sym operator/(const Sym& a, const Sym& divisor);
Sym operator%(const Sym& a, const Sym& divisor);
Sym ceil_div(const Sym& a, const Sym& divisor);
Sym min(const Sym& a, const Sym& b);
Sym max(const Sym& a, const Sym& b);
Sym product(const Shape& factors);
Sym to_sym(const Term& term);

/// Bounds that hold for all values of its variables. They need not be tight.
Interval range_of(const Sym& e);
/// True only if e ≥ 0 for all values of its variables. It may miss a proof.
bool never_negative(const Sym& e);

using Substitution = std::vector<std::pair<Var, Sym>>;
/// Replaces the variables all at once, and simplifies.
Sym substitute(const Sym& e, const Substitution& values);
/// Joins quotients and remainders: (x / 7) * 7 + x % 7 becomes x.
Sym recombine(const Sym& e);

void visit_variables(const Sym& e, const std::function<void(const Var&)>& visit);
/// Whether `holds` is true of any of its variables.
bool any_variable(const Sym& e, const std::function<bool(const Var&)>& holds);
bool uses(const Sym& e, const Var& variable);
bool uses_kind(const std::vector<Sym>& expressions, VarKind kind);
/// c, if e is c × variable plus terms that do not use the variable.
std::optional<Sym> stride_of(const Sym& e, const Var& variable);

/// It wraps on overflow, and takes a divisor below 1 for 1.
int64_t evaluate(const Sym& e, const std::function<int64_t(const Var&)>& value_of);
/// The value with each variable at its hint.
int64_t hint_of(const Sym& e);

/// The row-major position of `indices` in `shape`, and its inverse.
Sym flatten(const std::vector<Sym>& indices, const Shape& shape);
std::vector<Sym> unflatten(const Sym& position, const Shape& shape);

constexpr std::string_view variable_letters = "spirtcdl";  // by VarKind
std::string to_string(const Var& variable);
std::string to_string(const Sym& e);
/// With `names[n]` for size n.
std::string to_string(const Sym& e, const std::vector<std::string>& names);

}  // namespace strop
