#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/dtype.h"
#include "sym/sym.h"

namespace strop {

enum class Op : uint8_t {
  literal,
  index,        ///< an integer expression, as int64
  load,         ///< an element of a tensor
  accumulator,  ///< in a kernel's stage, the result of its reduction
  when,         ///< operand 0 where no index expression is negative, else operand 1
  cast,
  neg,
  abs,
  sqrt,
  exp,
  log,
  erf,
  tanh,
  add,
  sub,
  mul,
  div,  ///< of integers, it rounds towards zero
  min,  ///< NaN if either operand is
  max,
  bit_and,
  bit_or,
  bit_xor,
  less,
  less_equal,
  equal,
  select,
  fma,  ///< a × b + c, rounded once or twice
};

std::string_view name_of(Op op);
std::optional<Op> op_named(std::string_view name);

/// A value of any element type: `real` for floats, `integer` for the rest.
struct Number {
  double real = 0;
  int64_t integer = 0;
};

struct ScalarNode;

/// An immutable expression for one element. Equal subexpressions have equal digests, and are computed once.
class Scalar {
 public:
  Scalar() = default;
  explicit Scalar(ScalarNode node);

  const ScalarNode* operator->() const { return node_.get(); }
  const ScalarNode& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }
  friend bool operator==(const Scalar& a, const Scalar& b);

 private:
  std::shared_ptr<const ScalarNode> node_;
};

struct ScalarNode {
  Op op = Op::literal;
  DType dtype = DType::float32;
  std::vector<Scalar> operands{};  ///< of a load: the values of its lookup variables
  std::vector<Sym> indices{};      ///< of a load or an index; the conditions of a `when`
  Shape limits{};                  ///< of a load: lookup n must be in [0, limits[n]), or the call fails
  int tensor = 0;                  ///< of a load
  Number value{};                  ///< of a literal
  Digest digest{};
};

Scalar literal(DType dtype, Number value);
Scalar literal(DType dtype, double value);
Scalar index_value(const Sym& e);
Scalar accumulator(DType dtype);
Scalar load(int tensor, DType dtype, std::vector<Sym> indices);

/// In the indices of a load, the value of its operand `number`.
inline Var lookup_var(int number, const Sym& limit) { return {VarKind::lookup, number, limit}; }

/// `inside` is evaluated only where every condition is ≥ 0, so it may load out of range elsewhere.
Scalar when(const std::vector<Sym>& conditions, const Scalar& inside, const Scalar& outside);
Scalar cast(const Scalar& x, DType dtype);

/// Any operation from `neg` on. Checks the operands' types, and folds literals.
Scalar apply(Op op, std::vector<Scalar> operands);

inline Scalar operator+(const Scalar& a, const Scalar& b) { return apply(Op::add, {a, b}); }
inline Scalar operator-(const Scalar& a, const Scalar& b) { return apply(Op::sub, {a, b}); }
inline Scalar operator*(const Scalar& a, const Scalar& b) { return apply(Op::mul, {a, b}); }
inline Scalar operator/(const Scalar& a, const Scalar& b) { return apply(Op::div, {a, b}); }

/// Whether `x` is the literal whose bits are all zero.
bool is_zero(const Scalar& x);

/// Calls `visitor` once for each distinct subexpression, operands first.
void visit(const Scalar& x, const std::function<void(const Scalar&)>& visitor);
std::vector<Scalar> loads_in(const Scalar& x);
bool uses(const Scalar& x, const Var& variable);

/// Rebuilds `x` from the leaves up: `change` gets each node with its operands already changed.
Scalar transform(const Scalar& x, const std::function<Scalar(ScalarNode)>& change);
/// The node, simplified as the function that makes its kind would.
Scalar rebuild(ScalarNode node);
Scalar substitute(const Scalar& x, const Substitution& values);
Scalar replace_loads(const Scalar& x, const std::function<Scalar(const Scalar&)>& replacement);
Scalar renumber_tensors(const Scalar& x, const std::function<int(int)>& new_number);

}  // namespace strop
